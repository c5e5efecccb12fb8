"""Every name that a release documented still exists."""

import inspect
import json
import pkgutil

import h5py
import msgspec
import pytest

from tests.release import scenarios

# Each callable, with its documented parameters in order.
PYTHON_SIGNATURES = {
    "dynafill:Inpainter.load": ["run", "intrinsics", "compile"],
    "dynafill:Inpainter.step": ["self", "rgb", "mask", "depth", "pose"],
    "dynafill:Inpainter.reset": ["self"],
    "dynafill:Segmenter.load": [],
    "dynafill:Segmenter.mask": ["self", "rgb"],
    "dynafill:Completer.load": [],
    "dynafill:Completer.complete": ["self", "depth", "rgb"],
    "dynafill:Completer.adapt": ["self", "frames"],
    "dynafill:Localizer.build": ["database", "index", "descriptor", "removal", "intrinsics"],
    "dynafill:Localizer.load": ["index", "descriptor", "removal", "intrinsics"],
    "dynafill:Localizer.locate": ["self", "rgb"],
    "dynafill.recording:Recording": ["path"],
    "dynafill.recording:Recording.read": ["self", "name", "frame"],
    "dynafill.recording:Recording.column": ["self", "name"],
    "dynafill.recording.poses:world_from_camera": [],
    "town_graphs.catalogue:town_opendrive": [],
    "town_graphs.lanes:read_opendrive": [],
    "town_graphs.routes:plan_routes": [],
    "town_graphs.streets:street_graph": [],
    "town_graphs.tours:unreachable_streets": [],
}
CAPTURE_KEYS = """town size seed scenery sync passes pairs max_frames weathers fov_deg mount_m shutter_speed
    vehicles_per_km walkers_per_km sequence_frames max_drift_m max_drift_deg max_disagreement timeout_s blocked_s
    restart_minutes restart_loads server_version profile"""


def get_config_keys(config_class_name):
    return [field.encode_name for field in msgspec.structs.fields(pkgutil.resolve_name(config_class_name))]


@pytest.mark.parametrize(("name", "expected_parameters"), PYTHON_SIGNATURES.items())
def test_python_name_keeps_its_parameters(name, expected_parameters):
    parameters = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
    assert parameters[: len(expected_parameters)] == expected_parameters


def test_commands_keep_their_options(expected):
    assert set(expected["options"]) - set(scenarios.list_command_options()) == set()


def test_capture_config_keeps_its_keys():
    assert set(CAPTURE_KEYS.split()) - set(get_config_keys("carla_capture.config:CaptureConfig")) == set()


def test_capture_config_keeps_the_stored_key_order(release_directory):
    with h5py.File(release_directory / "train.h5") as file:
        stored_keys = list(json.loads(file.attrs["settings"]))
    keys = get_config_keys("carla_capture.config:CaptureConfig")
    assert [key for key in keys if key in stored_keys] == [key for key in stored_keys if key in keys]


def test_training_config_keeps_its_keys(release_directory):
    stored_keys = json.loads((release_directory / "runs/fast/run.json").read_text())["settings"].keys()
    assert stored_keys - set(get_config_keys("dynafill.config.training:TrainingConfig")) == set()


def test_run_keeps_its_output_files(release_directory, expected, tmp_path):
    assert set(expected["run_files"]) - set(scenarios.run_sequence(release_directory, tmp_path / "output")) == set()
