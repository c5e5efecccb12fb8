"""`doctor`'s quick checks run before a first capture with CARLA's profile, and are not repeated."""

from types import SimpleNamespace

import pytest

from carla_capture.client.versions import ServerIdentity
from carla_capture.config import CaptureConfig, SimulatorType
from carla_capture.errors import CaptureError
from carla_capture.pipeline import setup_checks
from carla_capture.pipeline.findings import DiagnosticFinding
from carla_capture.planning.shards import create_shard_config
from tests.support.commands import build_server_options, execute_command
from tests.support.maps import write_small_map
from tests.support.synthetic_recordings import write_straight_drive

PASSED = DiagnosticFinding("image lag", "none")
FAILED = DiagnosticFinding("image lag", "depth", "use 0.9.16")


@pytest.mark.slow
def test_lagging_camera_stops_a_first_capture_before_it_drives(start_townsim, healthy_ports, tmp_path):
    server_options = build_server_options(healthy_ports[0], start_townsim("--fault=stale:depth"))
    map_options = write_small_map(tmp_path, profile="carla", shutter_speed=1000)
    result = execute_command("carla-capture", "run", *map_options, *server_options, "--max-frames", 5, cwd=tmp_path)
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert "image lag (depth)" in message
    assert "--skip-checks" in message
    assert not list(tmp_path.glob("tiny.h5*"))


@pytest.fixture
def run_checks(monkeypatch):
    """A function that validates a setup whose only finding is `finding`, and returns whether the checks ran."""

    def validate_setup(output_path, finding=PASSED, simulator=SimulatorType.CARLA, shard_number=None, version="0.9.16"):
        findings = [finding]
        monkeypatch.setattr(setup_checks, "diagnose_cameras", lambda *_: [findings.pop()])
        config = CaptureConfig().resolve_defaults(simulator)
        if shard_number:
            config = create_shard_config(config, shard_number, 4)
        identity = ServerIdentity(simulator, version, (0, 9, 16))
        preflight = SimpleNamespace(config=config, identity=identity, custom_opendrive_xml=None)
        setup_checks.validate_setup(output_path, None, preflight)
        return not findings

    return validate_setup


def test_only_a_first_capture_on_carla_is_checked(run_checks, tmp_path):
    assert run_checks(tmp_path / "a.h5")
    assert run_checks(tmp_path / "b.h5")
    assert not run_checks(tmp_path / "a.h5", simulator=SimulatorType.BUILTIN)
    assert list(tmp_path.iterdir()) == []
    write_straight_drive(tmp_path / "a.h5", lengths=[1])
    assert not run_checks(tmp_path / "a.h5")


def test_shards_are_checked_until_one_passes_on_the_same_setup(run_checks, tmp_path, monkeypatch):
    for number in (1, 2):
        with pytest.raises(CaptureError, match="image lag"):
            run_checks(tmp_path / f"{number}.h5", FAILED, shard_number=number)
    assert run_checks(tmp_path / "1.h5", shard_number=1)
    assert not run_checks(tmp_path / "2.h5", shard_number=2)
    assert run_checks(tmp_path / "3.h5", shard_number=3, version="0.9.15")
    monkeypatch.setattr(setup_checks.socket, "gethostname", lambda: "another-node")
    assert run_checks(tmp_path / "4.h5", shard_number=4)


@pytest.mark.parametrize(
    ("weather", "brightness", "is_accepted"),
    [
        ("ClearNoon", (100, 105), True),
        ("ClearNoon", (100, 115), False),
        ("ClearNoon", (12, 12), False),
        ("ClearNight", (12, 14), True),
        ("ClearNight", (12, 25), False),
        ("ClearNight", (1, 1), False),
    ],
)
def test_brightness_limits_allow_for_night(weather, brightness, is_accepted):
    clients = SimpleNamespace(call_both=lambda *_: brightness)
    finding = setup_checks._diagnose_brightness(clients, None, weather, 1000)
    assert (finding.remedy is None) == is_accepted
