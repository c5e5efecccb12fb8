"""Loading the capture configuration, and the form in which recordings store it."""

import msgspec
import pytest

from carla_capture.config import CaptureConfig, Shard, SimulatorType, load_capture_config, validate_keys_have_effect
from carla_capture.errors import CaptureError
from carla_capture.pipeline.resume import serialize_config
from dynafill.common.errors import DynaFillError

STORED_KEYS = """
    max_drift_m max_drift_deg max_disagreement town shard size seed scenery sync passes pairs max_frames weathers
    fov_deg mount_m shutter_speed vehicles_per_km walkers_per_km sequence_frames profile server_version timeout_s
    blocked_s restart_minutes restart_loads
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_saved_on_windows_is_read_with_overrides(tmp_path, encoding):
    path = tmp_path / "a.yaml"
    path.write_text("# café\r\nseed: 4\r\nmax_drift_m: 1e-2\r\nsize: 64\r\n", encoding)
    config = load_capture_config(path, {"size": 96, "seed": None})
    assert config == CaptureConfig(seed=4, max_drift_m=0.01, size=96)


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("size: none\npairs: None\nmax_frames: none\nshutter_speed: none\nprofile: none", {}),
        ("weathers: ClearNoon", {"weathers": ("ClearNoon",)}),
        ("weathers: ClearNoon, wetsunset", {"weathers": ("ClearNoon", "WetSunset")}),
        ("town: [Town01, Town02]", {"town": "Town01,Town02"}),
        ("town: [random:1, random:2]", {"town": "random:1,random:2"}),
        ("weathers: [clearnight, MidRainyNoon]", {"weathers": ("ClearNight", "MidRainyNoon")}),
        ("size: 1242x375", {"size": "1242x375"}),
        ("size: 64X64", {"size": 64}),
        ("size: '64'", {"size": 64}),
        ("sensors: lidar", {"sensors": ("lidar",)}),
        ("sensors: [lidar, instances, lidar]", {"sensors": ("instances", "lidar")}),
        ("mount_deg: [0, -10, 180]", {"mount_deg": (0, -10, 180)}),
        ("town: Town01,Town02", {"town": "Town01,Town02"}),
        ("mount_m: [1.5, 0, 2]\nserver_version: 0.9.13", {"mount_m": (1.5, 0, 2), "server_version": "0.9.13"}),
    ],
)
def test_documented_spellings_are_read(tmp_path, text, expected_values):
    (tmp_path / "a.yaml").write_text(text)
    assert load_capture_config(tmp_path / "a.yaml", {}) == CaptureConfig(**expected_values)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"size": "16:9"}, "WIDTHxHEIGHT"),
        ({"size": 0}, "from 32 to 2048"),
        ({"size": "640x16"}, "from 32 to 2048"),
        ({"sensors": ["radar"]}, "instances and lidar, got 'radar'"),
        ({"mount_deg": [0, -90, 0]}, "mount_deg"),
    ],
)
def test_invalid_camera_setting_is_rejected(overrides, expected_message):
    with pytest.raises(DynaFillError, match=expected_message):
        load_capture_config(None, overrides)


@pytest.mark.parametrize(
    ("values", "started_simulator", "expected_key"),
    [
        ({"scenery_seed": 1}, SimulatorType.CARLA, "scenery"),
        ({"scenery_seed": 1}, None, "scenery"),
        ({"restart_minutes": 5}, SimulatorType.BUILTIN, "restart_minutes"),
        ({"restart_loads": 5, "profile": SimulatorType.CARLA}, None, "restart_loads"),
    ],
)
def test_key_without_effect_is_rejected(values, started_simulator, expected_key):
    with pytest.raises(CaptureError, match=f"`{expected_key}` has no effect"):
        validate_keys_have_effect(CaptureConfig(**values), started_simulator)


@pytest.mark.parametrize(
    ("values", "started_simulator", "is_resuming"),
    [
        ({"scenery_seed": 1}, SimulatorType.BUILTIN, False),
        ({"scenery_seed": 1}, None, True),
        ({"restart_minutes": 5}, SimulatorType.CARLA, False),
        ({"restart_loads": 5, "profile": SimulatorType.CARLA}, SimulatorType.BUILTIN, False),
    ],
)
def test_key_with_effect_is_accepted(values, started_simulator, is_resuming):
    validate_keys_have_effect(CaptureConfig(**values), started_simulator, is_resuming=is_resuming)


def test_stored_keys_keep_their_order():
    assert list(serialize_config(CaptureConfig(), None)) == [*STORED_KEYS.split(), "map_sha256"]


def test_enums_and_shards_are_stored_as_plain_values():
    config = CaptureConfig(shard=Shard(2, 5, "A,B")).resolve_defaults(SimulatorType.BUILTIN)
    stored = msgspec.json.decode(msgspec.json.encode(config))
    assert stored["shard"] == [2, 5, "A,B"]
    assert stored["sync"] == "controls"
    assert stored["profile"] == "builtin"


def test_weather_names_are_normalized():
    config = load_capture_config(None, {"weathers": ["wetnoon", "ClearNoon", "WETNOON"]})
    assert config.weathers == ("WetNoon", "ClearNoon")


def test_config_file_cannot_select_a_shard(tmp_path):
    (tmp_path / "a.yaml").write_text("shard: [1, 2, Town01]")
    with pytest.raises(CaptureError, match="--shard K/N"):
        load_capture_config(tmp_path / "a.yaml", {})


@pytest.mark.parametrize(
    ("overrides", "expected_size"), [({}, 256), ({"profile": SimulatorType.CARLA}, 512), ({"size": 64}, 64)]
)
def test_default_size_follows_the_profile(overrides, expected_size):
    assert CaptureConfig(**overrides).resolve_defaults(SimulatorType.BUILTIN).size == expected_size
