"""A capture from start to end: the output, the servers, and the order in which they are released."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from carla_capture.client.versions import ServerIdentity
from carla_capture.config import PROFILES, CaptureConfig, SimulatorType
from carla_capture.errors import CaptureError
from carla_capture.pipeline.preflight import PreflightResult, run_preflight
from carla_capture.pipeline.progress import CaptureProgress
from carla_capture.pipeline.recorder import SequenceRecorder
from carla_capture.pipeline.resume import serialize_config, validate_resume_config
from carla_capture.pipeline.setup_checks import validate_setup
from carla_capture.pipeline.supervisor import CaptureSupervisor
from carla_capture.reasons import EndReason, RejectionReason
from carla_capture.servers.server_pair import ServerPairFactory
from carla_capture.system.event_log import EventLog
from carla_capture.system.output_staging import lock_output
from dynafill.common.progress import create_transient_progress_bar
from dynafill.common.signals import handle_interrupts
from dynafill.recording.builder import RecordingHeader
from dynafill.recording.poses import compute_carla_intrinsics
from dynafill.recording.writer import RecordingWriter
from town_graphs.tours import unreachable_streets

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaptureSummary:
    """The state of a recording after a capture, and what went wrong during that capture."""

    pair_count: int
    sequence_count: int
    pass_index: int
    covered_fraction: float  # of the streets, in that pass
    restart_counts: Counter[EndReason]
    rejection_counts: Counter[RejectionReason]


def run_capture(
    config: CaptureConfig,
    output_path: Path,
    opendrive_xml: str | None,
    create_servers: ServerPairFactory,
    expected_simulator: SimulatorType | None = None,
    *,
    skip_checks: bool = False,
) -> CaptureSummary:
    """Capture with `config` into `output_path`, or resume an earlier capture with the same settings there.

    `opendrive_xml` is the map, or None if the servers have the town. `create_servers` returns those servers, which
    must be of the type `expected_simulator` unless that is None. `skip_checks` omits `validate_setup`
    and the test of the blueprints' masks.
    """

    def accept_servers(identity: ServerIdentity) -> None:
        simulator_name = PROFILES[identity.simulator].display_name
        if expected_simulator not in (None, identity.simulator):
            raise CaptureError(f"--sim {expected_simulator} was requested, but the servers are {simulator_name}")
        validate_resume_config(output_path, config, opendrive_xml, identity)
        resolution = config.resolve_defaults(identity.simulator).resolution
        logger.info("Capturing %s at %s with %s", config.town, resolution, simulator_name)

    with handle_interrupts() as raise_if_interrupted, lock_output(output_path), ExitStack() as cleanup:
        validate_resume_config(output_path, config, opendrive_xml)  # before any server starts
        event_log = cleanup.enter_context(EventLog(output_path.with_name(f"{output_path.name}.logs")))

        # The servers are released before `cleanup` joins the parts, which can take long.
        with closing(create_servers(event_log)) as servers:
            accept_setup = None if skip_checks else partial(validate_setup, output_path)
            preflight = run_preflight(servers, event_log, config, opendrive_xml, accept_servers, accept_setup)
            for line in unreachable_streets(preflight.town).lines():
                logger.info(line)

            writer = _open_writer(output_path, preflight)
            cleanup.callback(
                writer.close, partial(create_transient_progress_bar, description="Joining", unit="sequences")
            )
            recorder = SequenceRecorder(writer, preflight, event_log)
            supervisor = CaptureSupervisor(preflight, servers, event_log, recorder)
            with closing(CaptureProgress(writer, preflight, recorder.max_pair_count, event_log)) as progress:
                supervisor.run_drives(partial(_handle_frame, raise_if_interrupted, progress))

    return CaptureSummary(
        pair_count=recorder.pair_count,
        sequence_count=recorder.sequence_count,
        pass_index=preflight.planner.pass_index,
        covered_fraction=preflight.planner.covered_fraction,
        restart_counts=supervisor.restart_counts,
        rejection_counts=recorder.rejection_counts,
    )


def _open_writer(output_path: Path, preflight: PreflightResult) -> RecordingWriter:
    config = preflight.config
    K = compute_carla_intrinsics(*config.resolution, config.fov_deg)
    settings = serialize_config(config, preflight.custom_opendrive_xml)
    header = RecordingHeader(K, preflight.identity.simulator.value, preflight.identity.version, settings)
    return RecordingWriter(output_path, header)


def _handle_frame(raise_if_interrupted: Callable[[], None], progress: CaptureProgress) -> None:
    raise_if_interrupted()
    progress.update_progress()
