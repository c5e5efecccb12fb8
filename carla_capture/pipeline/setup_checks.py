"""The checks of `doctor` that need no drive. A first capture on CARLA runs them, so that a bad setup fails early."""

import hashlib
import logging
import socket
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from carla_capture.client.client_pair import ClientPair
from carla_capture.client.measurements import MAX_MISSING_IMAGES, MeasurementClient
from carla_capture.client.versions import OPAQUE_GLASS_RELEASE
from carla_capture.client.weather_presets import is_night
from carla_capture.config import SimulatorType
from carla_capture.errors import CaptureError
from carla_capture.pipeline.findings import REMEDIES, DiagnosticFinding
from carla_capture.pipeline.preflight import PreflightResult
from carla_capture.pipeline.resume import serialize_config
from carla_capture.planning.shards import get_capture_key
from carla_capture.reasons import RejectionReason
from dynafill.recording.labels import Release
from dynafill.recording.writer import list_stored_files

logger = logging.getLogger(__name__)

MARKER_DIRECTORY_NAME = ".dynafill-checks"  # beside the shards of a capture
MIN_BRIGHTNESS = 30  # of 255
MIN_NIGHT_BRIGHTNESS = 5  # CARLA limits its automatic exposure, so night stays dark
MAX_BRIGHTNESS = 220
MAX_RELATIVE_DIFFERENCE = 0.1  # between the two servers' brightness; of at least MIN_BRIGHTNESS, because of noise
MAX_WINDOW_FRACTION = 0.02


def validate_setup(output_path: Path, clients: ClientPair[MeasurementClient], preflight: PreflightResult) -> None:
    """Raise `CaptureError` at the first problem of the servers of `clients`, if `preflight` has CARLA's profile.

    Nothing is checked if `output_path` holds pairs, or if another shard beside it has passed on this host.
    """
    if preflight.config.profile is not SimulatorType.CARLA or list_stored_files(output_path):
        return
    marker_path = _get_marker_path(output_path, preflight) if preflight.config.shard else None
    if marker_path and marker_path.exists():
        return

    logger.info("Checking the servers' cameras before the first drive")
    for finding in diagnose_cameras(clients, preflight):
        if finding.remedy:
            raise CaptureError(
                f"the servers failed the check of {finding.topic} ({finding.observation}): {finding.remedy}; "
                "`carla-capture doctor` reports every problem, and --skip-checks captures regardless"
            )
    if marker_path:
        marker_path.parent.mkdir(exist_ok=True)
        marker_path.touch()


def _get_marker_path(output_path: Path, preflight: PreflightResult) -> Path:
    """Return the file whose existence means that this host and these servers have passed with these settings."""
    capture_key = get_capture_key(serialize_config(preflight.config, preflight.custom_opendrive_xml))
    setup = repr([socket.gethostname(), preflight.identity, capture_key])
    return output_path.parent / MARKER_DIRECTORY_NAME / hashlib.sha256(setup.encode()).hexdigest()[:16]


def diagnose_cameras(clients: ClientPair[MeasurementClient], preflight: PreflightResult) -> Iterator[DiagnosticFinding]:
    """Yield the findings on the cameras of the servers of `clients`, which have loaded the map of `preflight`."""
    (road_pose,) = preflight.planner.select_viewpoints(1)
    yield _diagnose_first_images(clients)
    yield _diagnose_image_lag(clients, road_pose)
    for weather, shutter_speed in preflight.shutter_speeds.items():
        yield _diagnose_brightness(clients, road_pose, weather, shutter_speed)
    yield _diagnose_windows(clients, road_pose, preflight.identity.release)  # last, since it changes only one world


def _diagnose_first_images(clients: ClientPair[MeasurementClient]) -> DiagnosticFinding:
    missing_count = max(clients.call_both(MeasurementClient.count_missing_images))
    remedy = None
    if missing_count >= MAX_MISSING_IMAGES:
        remedy = "open each server's streaming port, the one after its own"
    return DiagnosticFinding("first images", f"{missing_count} missing after a camera starts", remedy)


def _diagnose_image_lag(clients: ClientPair[MeasurementClient], road_pose: np.ndarray) -> DiagnosticFinding:
    first_names, second_names = clients.call_both(MeasurementClient.find_lagging_cameras, road_pose)
    lagging_names = sorted({*first_names, *second_names})
    if not lagging_names:
        return DiagnosticFinding("image lag", "none")
    return DiagnosticFinding("image lag", ", ".join(lagging_names), REMEDIES[RejectionReason.STALE_IMAGE])


def _diagnose_windows(
    clients: ClientPair[MeasurementClient], road_pose: np.ndarray, release: Release
) -> DiagnosticFinding:
    window_fraction = clients.call_first(MeasurementClient.measure_window_fraction, road_pose)
    observation = f"{window_fraction:.1%} of a car is unlabelled"
    if release < OPAQUE_GLASS_RELEASE:
        return DiagnosticFinding("windows", f"{observation}, and capture fills such holes")
    if window_fraction > MAX_WINDOW_FRACTION:
        return DiagnosticFinding("windows", observation, "labels see through glass: use the official 0.9.16 release")
    return DiagnosticFinding("windows", observation)


def _diagnose_brightness(
    clients: ClientPair[MeasurementClient], road_pose: np.ndarray, weather: str, shutter_speed: float
) -> DiagnosticFinding:
    darker, brighter = sorted(
        clients.call_both(MeasurementClient.measure_brightness, weather, shutter_speed, road_pose)
    )
    remedy = None
    min_brightness = MIN_NIGHT_BRIGHTNESS if is_night(weather) else MIN_BRIGHTNESS
    if darker <= min_brightness or brighter >= MAX_BRIGHTNESS:
        remedy = REMEDIES[RejectionReason.EXPOSURE]
    elif brighter - darker > MAX_RELATIVE_DIFFERENCE * max(darker, MIN_BRIGHTNESS):
        remedy = REMEDIES[RejectionReason.COLORS_DIFFER]
    observation = f"{darker:.0f} and {brighter:.0f} of 255 at 1/{shutter_speed:.0f} s in {weather}"
    return DiagnosticFinding("brightness", observation, remedy)
