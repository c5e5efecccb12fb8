"""The contents of a recording that was captured through the real client."""

import carla
import cv2
import h5py
import numpy as np
import pytest

from carla_capture.client.conversions import convert_pose_to_transform
from carla_capture.config import WEATHERS
from dynafill.recording.labels import Tag
from tests.support.commands import run_command
from tests.support.recordings import DRIVE_OPTIONS, DYNAMIC_CLASS_IDS, read_datasets

DYNAMIC_TAGS = range(12, 20)
FOCAL_LENGTH_PX = 64
BOX_MARGIN_M = 0.25


@pytest.fixture(scope="module")
def datasets(drive_path):
    return read_datasets(drive_path)


@pytest.fixture(scope="module")
def masks(datasets):
    return np.isin(datasets["dynamic/semantics"], DYNAMIC_CLASS_IDS)


def test_recording_has_format_version_1(drive_path, datasets):
    with h5py.File(drive_path) as file:
        assert file.attrs["format_version"] == 1
        assert file.attrs["simulator"] == "builtin"
    assert datasets["static/rgb"].shape == (520, 128, 128, 3)
    assert datasets["static/depth"].dtype == np.float32
    assert datasets["K"] == pytest.approx(np.array([[64, 0, 64], [0, 64, 64], [0, 0, 1]]))


def test_frames_of_a_sequence_are_evenly_spaced(datasets):
    is_same_sequence = np.diff(datasets["sequence"]) == 0
    assert np.diff(datasets["time"])[is_same_sequence] == pytest.approx(0.1)


def test_recording_has_every_weather(datasets):
    assert {name.decode() for name in datasets["sequences/weather"]} == set(WEATHERS)


def test_recording_has_every_class(datasets):
    assert np.unique(datasets["dynamic/semantics"]).tolist() == list(range(13))


def test_only_dynamic_frames_have_dynamic_labels(datasets, masks):
    assert masks.any(axis=(1, 2)).mean() > 0.8
    assert set(datasets["sequences/ended"]) <= {b"full", b"stood", b"frame limit"}  # so no pair was dropped
    assert not np.isin(datasets["static/semantics"], DYNAMIC_CLASS_IDS).any()
    assert not np.isin(datasets["static/tags"], DYNAMIC_TAGS).any()


@pytest.mark.parametrize("name", ["depth", "semantics", "tags"])
def test_worlds_are_equal_outside_the_mask(datasets, masks, name):
    assert np.array_equal(datasets[f"dynamic/{name}"][~masks], datasets[f"static/{name}"][~masks])


def test_dynamic_objects_are_in_front_of_the_static_scene(datasets, masks):
    assert (datasets["dynamic/depth"][masks] <= datasets["static/depth"][masks] + 1e-3).all()


def test_colors_outside_the_mask_differ_only_in_shadows_and_reflections(datasets, masks):
    is_different = (datasets["dynamic/rgb"] != datasets["static/rgb"]).any(axis=3)
    assert 0.005 < is_different[~masks].mean() < 0.2


def test_traffic_lights_are_equal_in_both_worlds(datasets):
    is_light = datasets["dynamic/tags"] == Tag.TRAFFIC_LIGHT
    dynamic_colors = datasets["dynamic/rgb"][is_light].astype(int)
    static_colors = datasets["static/rgb"][is_light].astype(int)
    red, green, _blue = static_colors.T
    is_red = red - green > 80
    is_green = green - red > 80
    assert is_red.any()
    assert is_green.any()
    assert np.abs(dynamic_colors - static_colors)[is_red | is_green].mean() < 1


def test_camera_pose_matches_carlas_transform_of_the_mount(datasets):
    assert np.ptp(datasets["dynamic/pose"][:, 3:5], axis=0).min() > 0.3  # the ego did roll and pitch
    for camera_pose, ego_pose in zip(datasets["dynamic/pose"], datasets["dynamic/ego_pose"]):
        expected_location = convert_pose_to_transform(ego_pose).transform(carla.Location(2.0, 0, 1.8))
        assert expected_location.distance(convert_pose_to_transform(camera_pose).location) < 1e-3
        angle_differences_deg = (camera_pose[3:] - ego_pose[3:] + 180) % 360 - 180
        assert angle_differences_deg == pytest.approx(0, abs=1e-3)


def test_actor_table_has_parked_and_moving_actors_of_both_classes(datasets):
    speeds_m_s = np.linalg.norm(datasets["actors/velocity"], axis=1)
    assert (speeds_m_s == 0).any()
    assert (speeds_m_s > 3).any()
    assert set(datasets["actors/class"]) == set(DYNAMIC_CLASS_IDS)


def render_actor_boxes(datasets, frame_index):
    """Return the mask of the boxes that the actor table lists for `frame_index`, projected with CARLA's own math."""
    box_mask = np.zeros((128, 128), np.uint8)
    camera_from_world = np.array(convert_pose_to_transform(datasets["dynamic/pose"][frame_index]).get_inverse_matrix())
    for row_index in np.flatnonzero(datasets["actors/frame"] == frame_index):
        center_m, extent_m = datasets["actors/box"][row_index].astype(float).reshape(2, 3)
        box = carla.BoundingBox(carla.Location(*center_m), carla.Vector3D(*extent_m + BOX_MARGIN_M))
        vertices = box.get_world_vertices(convert_pose_to_transform(datasets["actors/pose"][row_index]))
        corners = np.array([(vertex.x, vertex.y, vertex.z, 1) for vertex in vertices])
        forward_m, right_m, up_m, _ = camera_from_world @ corners.T
        pixels = np.column_stack([right_m, -up_m]) / np.maximum(forward_m, 0.05)[:, None] * FOCAL_LENGTH_PX + 63.5
        cv2.fillConvexPoly(box_mask, cv2.convexHull(pixels.round().astype(np.int32)), 1)
    return box_mask.astype(bool)


def test_actor_boxes_cover_the_mask_tightly(datasets, masks):
    for frame_index in range(0, len(masks), 40):
        box_mask = render_actor_boxes(datasets, frame_index)
        assert (masks[frame_index] & ~box_mask).sum() <= 2
        assert box_mask.sum() < 6 * masks[frame_index].sum() + 300


def repeat_drive(directory, *options):
    """Capture with the settings of `drive_path` and with `options`, and return the datasets."""
    (directory / "a.yaml").write_text("sequence_frames: 60")
    run_command("carla-capture", "run", *DRIVE_OPTIONS, "--config", "a.yaml", *options, "--out", "a.h5", cwd=directory)
    return read_datasets(directory / "a.h5")


def test_same_seed_gives_the_same_data(datasets, tmp_path):
    repeated = repeat_drive(tmp_path, "--seed", 0, "--max-frames", 75)
    for name, values in repeated.items():
        if not name.startswith("sequences/"):
            assert np.array_equal(values, datasets[name][: len(values)]), name


def test_another_seed_gives_other_traffic_in_the_same_town(datasets, healthy_server_options, tmp_path):
    other = repeat_drive(tmp_path, *healthy_server_options, "--seed", 1, "--max-frames", 5)
    assert not np.array_equal(other["dynamic/rgb"], datasets["dynamic/rgb"][:5])
    assert np.isclose(other["static/depth"][0], datasets["static/depth"][0], rtol=0.05).mean() > 0.9
