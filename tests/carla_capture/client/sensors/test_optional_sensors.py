"""One capture through the real client, with instances, LiDAR, a rotated wide camera, and night."""

import json
import shutil

import h5py
import numpy as np
import pytest

from carla_capture.config import load_capture_config
from carla_capture.errors import CaptureError
from carla_capture.pipeline.resume import validate_resume_config
from carla_capture.validation.recording_checks import FileDefect, validate_recording
from dynafill.recording import Recording
from dynafill.recording.poses import convert_matrix_to_pose, convert_pose_to_matrix
from tests.support.commands import run_subprocess
from tests.support.maps import write_small_map
from tests.support.recordings import DYNAMIC_CLASS_IDS, assert_valid_recording

pytestmark = pytest.mark.slow

WIDTH = 207
HEIGHT = 63
SETTINGS = {
    "town": "random:3",
    "size": f"{WIDTH}x{HEIGHT}",
    "sensors": ["instances", "lidar"],
    "mount_deg": [3, -6, 12],
    "weathers": ["ClearNoon", "MidRainyNight"],
    "sequence_frames": 10,
    "vehicles_per_km": 60,
    "walkers_per_km": 40,
    "max_frames": 24,
}
FIRST_PARKED_ID = 2**40


@pytest.fixture(scope="module")
def path(tmp_path_factory, healthy_server_options):
    directory = tmp_path_factory.mktemp("sensors")
    (directory / "a.yaml").write_text(json.dumps(SETTINGS))
    result = run_subprocess("carla-capture", "run", "--config", "a.yaml", *healthy_server_options, cwd=directory)
    assert result.returncode == 0, result.stderr
    assert "Dropp" not in result.stdout + result.stderr
    return directory / "random-3.h5"


@pytest.fixture(scope="module")
def datasets(path):
    return assert_valid_recording(path)


def unproject_to_world(datasets, frame_index, mask):
    """Return the points [4, P] that the depth camera sees in `mask`, as homogeneous coordinates of CARLA's world."""
    K = datasets["K"]
    rows, columns = np.nonzero(mask)
    forward_m = datasets["dynamic/depth"][frame_index][mask]
    right_m = (columns + 0.5 - K[0, 2]) / K[0, 0] * forward_m
    up_m = (K[1, 2] - rows - 0.5) / K[1, 1] * forward_m
    points_m = [forward_m, right_m, up_m, np.ones(len(rows))]
    return convert_pose_to_matrix(datasets["dynamic/pose"][frame_index]) @ points_m


def test_camera_has_its_shape_and_mount(datasets):
    assert datasets["static/rgb"].shape == (24, HEIGHT, WIDTH, 3)
    assert datasets["K"][:2].ravel() == pytest.approx([WIDTH / 2, 0, WIDTH / 2, 0, WIDTH / 2, HEIGHT / 2])
    world_from_ego = convert_pose_to_matrix(datasets["dynamic/ego_pose"][-1])
    ego_from_camera = np.linalg.solve(world_from_ego, convert_pose_to_matrix(datasets["dynamic/pose"][-1]))
    assert convert_matrix_to_pose(ego_from_camera) == pytest.approx([2, 0, 1.8, 3, -6, 12], abs=1e-3)
    is_road = datasets["dynamic/semantics"][-1] == 7
    assert np.abs(unproject_to_world(datasets, -1, is_road)[2]).max() < 0.05


@pytest.mark.parametrize("world", ["dynamic", "static"])
def test_lidar_agrees_with_the_depth_camera(datasets, world):
    lidar_depth_m = datasets[f"{world}/lidar_depth"]
    has_return = lidar_depth_m > 0
    assert has_return.mean(axis=(1, 2)).min() > 0.5
    relative_errors = np.abs(lidar_depth_m[has_return] / datasets[f"{world}/depth"][has_return] - 1)
    assert np.median(relative_errors) < 0.012
    assert np.mean(relative_errors < 0.1) > 0.95


def test_lidar_is_level_on_a_rotated_camera(datasets):
    points = datasets["static/lidar_points"][-1]
    x_m, y_m, z_m = convert_pose_to_matrix([0, 0, 0, 3, -6, 0])[:3, :3] @ points[points.any(axis=1), :3].T
    elevations_deg = np.degrees(np.arctan2(z_m, np.hypot(x_m, y_m)))
    assert [elevations_deg.min(), elevations_deg.max()] == pytest.approx([-24.8, 2], abs=0.05)


def test_lidar_sees_traffic_only_in_the_dynamic_world(datasets):
    is_masked = np.isin(datasets["dynamic/semantics"], DYNAMIC_CLASS_IDS)
    is_nearer = datasets["dynamic/lidar_depth"] < datasets["static/lidar_depth"] - 0.01
    assert is_nearer[is_masked].mean() > 0.5
    assert np.mean(datasets["dynamic/lidar_depth"] == datasets["static/lidar_depth"], where=~is_masked) > 0.97


def test_instances_cover_the_mask_and_lie_in_the_boxes_of_their_actors(datasets):
    instances = datasets["dynamic/instances"]
    assert np.array_equal(instances != 0, np.isin(datasets["dynamic/semantics"], DYNAMIC_CLASS_IDS))
    seen_types = set()
    for frame_index, image in enumerate(instances):
        for actor_id in np.unique(image[image != 0]):
            (row,) = np.flatnonzero((datasets["actors/frame"] == frame_index) & (datasets["actors/id"] == actor_id))
            world_points_m = unproject_to_world(datasets, frame_index, image == actor_id)
            points_m = np.linalg.solve(convert_pose_to_matrix(datasets["actors/pose"][row]), world_points_m)[:3].T
            center_m, half_extent_m = datasets["actors/box"][row].reshape(2, 3)
            assert (np.abs(points_m - center_m) < half_extent_m + 0.3).all()
            seen_types.add((datasets["actors/class"][row], actor_id >= FIRST_PARKED_ID))
    assert seen_types == {(4, False), (10, False), (10, True)}


def test_night_is_dark_but_has_headlights_in_both_worlds(datasets):
    assert datasets["sequences/weather"].tolist() == [b"ClearNoon", b"MidRainyNight", b"ClearNoon"]
    parameters = json.loads(datasets["sequences/weather_parameters"][1])
    assert (parameters["precipitation"], parameters["precipitation_deposits"]) == (0, 60)
    is_night = datasets["sequence"] == 1
    assert datasets["static/rgb"][is_night].mean() < 0.6 * datasets["static/rgb"][~is_night].mean()
    # The road ahead of the vehicle is left of the image's center. Street lamps are orange, and headlights are white.
    for world in ("dynamic", "static"):
        is_road_ahead = datasets[f"{world}/semantics"][is_night, 45:, 65:100] == 7
        blue_levels = datasets[f"{world}/rgb"][is_night, 45:, 65:100, 2][is_road_ahead]
        assert np.median(blue_levels) > 50


def test_check_finds_only_the_damaged_frames(path, tmp_path):
    damaged_path = shutil.copy(path, tmp_path)
    with h5py.File(damaged_path, "r+") as file:
        file["dynamic/instances"][2] = np.roll(file["dynamic/instances"][2], 20)
        file["dynamic/instances"][3] = file["dynamic/instances"][3] * np.uint64(1000)
        file["static/lidar_depth"][15] = file["static/lidar_depth"][10]
        file["dynamic/lidar_points"][16, 0, 0] = np.nan
    with Recording(damaged_path) as recording:
        defects = validate_recording(recording)
    assert defects == {FileDefect.INCONSISTENT_INSTANCES: [2, 3], FileDefect.INCONSISTENT_LIDAR: [15, 16]}


@pytest.mark.parametrize("overrides", [{"sensors": []}, {"mount_deg": [0, 0, 0]}, {"size": WIDTH}])
def test_resume_requires_the_same_sensors(path, overrides):
    opendrive_xml = Recording(path).read_opendrive("random:3")
    config_path = path.with_name("a.yaml")
    validate_resume_config(path, load_capture_config(config_path, {}), opendrive_xml)
    config = load_capture_config(config_path, overrides)
    with pytest.raises(CaptureError, match=f"captured with {next(iter(overrides))} "):
        validate_resume_config(path, config, opendrive_xml)


def test_camera_that_sees_the_ego_stops_the_capture(healthy_server_options, tmp_path):
    options = write_small_map(tmp_path, mount_deg=[0, 0, 180])
    result = run_subprocess("carla-capture", "run", *options, *healthy_server_options, cwd=tmp_path)
    assert result.returncode == 1
    assert "`mount_deg` [0.0, 0.0, 180.0] sees the ego vehicle" in result.stderr.splitlines()[-1]
