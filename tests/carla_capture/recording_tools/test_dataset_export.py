"""`carla-capture export`."""

import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from carla_capture.recording_tools import dataset_export
from dynafill.recording.poses import world_from_camera
from tests.support.commands import run_in_process
from tests.support.recording_tools import assert_same_frames, assert_tool_fails, run_tool
from tests.support.recordings import read_datasets
from tests.support.synthetic_recordings import write_straight_drive

FRAME_NAME = "000000_000001"


@pytest.fixture(scope="module")
def datasets(original_path):
    return read_datasets(original_path)


@pytest.fixture(scope="module")
def tum_directory(original_path, tmp_path_factory):
    """The static world of the first sequence, exported as TUM RGB-D."""
    root_directory = tmp_path_factory.mktemp("tum") / "export"
    run_tool("export", original_path, "--out", root_directory, "--format", "tum")
    return root_directory / "000000-static"


def read_tum_list(directory, name):
    return np.loadtxt(directory / f"{name}.txt", object)


def test_pose_table_lists_the_vehicle_poses(exported_directory, datasets):
    header, *rows = (exported_directory / "poses.csv").read_text().splitlines()
    assert header == "id,x,y,z,roll,pitch,yaw"
    assert rows[3].startswith("000001_000000,")
    assert [float(cell) for cell in rows[1].split(",")[1:]] == datasets["dynamic/ego_pose"][1].tolist()


@pytest.mark.parametrize("world", ["dynamic", "static"])
def test_images_follow_the_published_layout(exported_directory, datasets, world):
    rgb = Image.open(exported_directory / f"rgb/{world}/{FRAME_NAME}.png")
    classes = Image.open(exported_directory / f"semseg/{world}/{FRAME_NAME}.png")
    depth = np.load(exported_directory / f"depth/{world}/{FRAME_NAME}.npy")
    np.testing.assert_array_equal(rgb, datasets[f"{world}/rgb"][1])
    np.testing.assert_array_equal(classes, datasets[f"{world}/semantics"][1])
    assert depth.dtype == np.float32
    assert depth * 1000 == pytest.approx(datasets[f"{world}/depth"][1])


def test_another_field_of_view_is_rejected(tmp_path):
    path = write_straight_drive(tmp_path / "narrow.h5", fov_deg=60)
    assert "field of view of 60°" in assert_tool_fails("export", path, "--out", "narrow")


def test_another_mount_keeps_the_camera_poses(tmp_path):
    path = write_straight_drive(tmp_path / "low.h5", mount_m=(1, 0.5, 1))
    assert "moves the vehicle" in run_tool("export", path, "--out", "low")
    run_tool("import", "low", "--out", "imported.h5")
    assert_same_frames("imported.h5", path)


@pytest.mark.parametrize("mount_deg", [(0, -10, 5), (3, 0, 0)])
def test_wide_recording_with_a_rotated_mount_and_sensors_is_restored(tmp_path, mount_deg):
    path = write_straight_drive(tmp_path / "a.h5", size=(48, 20), mount_deg=mount_deg, sensors=("instances", "lidar"))
    assert "moves the vehicle" in run_tool("export", path, "--out", "a")
    run_tool("import", "a", "--out", "imported.h5")
    assert_same_frames("imported.h5", path)


def test_sequence_selects_a_trajectory(original_path):
    run_tool("export", original_path, "--out", "a", "--sequence", 1)
    assert sorted(path.stem for path in Path("a/rgb/static").iterdir()) == ["000001_000000", "000001_000001"]
    assert len(Path("a/poses.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [(("--sequence", 2), "has 2 sequences, got 2"), (("--world", "static"), "holds both worlds")],
)
def test_invalid_selection_is_rejected(original_path, options, expected_message):
    assert expected_message in assert_tool_fails("export", original_path, "--out", "a", *options)


def test_tum_export_has_a_directory_per_sequence_per_world(tum_directory):
    names = sorted(path.name for path in tum_directory.parent.iterdir())
    assert names == ["000000-dynamic", "000000-static", "000001-dynamic", "000001-static"]


def test_tum_lists_share_their_timestamps(tum_directory):
    rgb_rows = read_tum_list(tum_directory, "rgb")
    depth_rows = read_tum_list(tum_directory, "depth")
    timestamps = rgb_rows[:, 0].tolist()
    np.testing.assert_array_equal(read_tum_list(tum_directory, "associations"), np.hstack([rgb_rows, depth_rows]))
    assert read_tum_list(tum_directory, "groundtruth")[:, 0].tolist() == timestamps
    assert sorted(depth_rows[:, 0]) == timestamps
    assert np.diff(np.array(timestamps, float)) == pytest.approx(0.1, abs=1e-5)


def test_tum_list_names_the_color_image(tum_directory, datasets):
    _, relative_path = read_tum_list(tum_directory, "rgb")[2]
    np.testing.assert_array_equal(Image.open(tum_directory / relative_path), datasets["static/rgb"][2])


def test_tum_ground_truth_is_the_camera_pose(tum_directory, datasets):
    values = read_tum_list(tum_directory, "groundtruth")[2, 1:].astype(float)
    matrix = np.column_stack([Rotation.from_quat(values[3:]).as_matrix(), values[:3]])
    assert matrix == pytest.approx(world_from_camera(datasets["static/pose"][2])[:3], abs=1e-6)


def test_tum_camera_has_opencv_intrinsics(tum_directory):
    camera = yaml.safe_load((tum_directory / "camera.yaml").read_text())
    assert camera["fx"] == 16
    assert camera["cx"] == 15.5


def test_tum_mask_is_white_on_the_traffic(tum_directory):
    mask_path = min(tum_directory.parent.glob("000000-dynamic/mask/*"))
    assert np.array(Image.open(mask_path)).sum() == 100 * 255


@pytest.mark.parametrize(
    ("options", "depth_scale"), [((), 256), (("--depth-scale", 5000), 5000), (("--depth-scale", 9), 9)]
)
def test_tum_depth_has_the_reported_scale(original_path, datasets, options, depth_scale):
    assert f"{depth_scale} units" in run_tool("export", original_path, "--out", "tum", "--format", "tum", *options)
    directory = Path("tum/000000-static")
    assert yaml.safe_load((directory / "camera.yaml").read_text())["depth_scale"] == depth_scale

    _, relative_path = read_tum_list(directory, "depth")[2]
    depth_units = np.array(Image.open(directory / relative_path))
    depth_m = datasets["static/depth"][2]
    expected_depth_m = np.where(depth_m < min(65535 / depth_scale, 1000), depth_m, 0)
    assert depth_units.dtype == np.uint16
    assert np.abs(depth_units / depth_scale - expected_depth_m).max() < 0.51 / depth_scale


def test_tum_depth_beyond_16_bits_is_kept_as_floats(tum_directory, datasets):
    directory = tum_directory.with_name("000000-static")
    timestamp, _ = read_tum_list(directory, "depth")[2]
    depth_m = datasets["static/depth"][2]
    np.testing.assert_array_equal(np.load(directory / f"metres/{timestamp}.npy"), np.where(depth_m < 1000, depth_m, 0))


def test_tum_depth_within_16_bits_has_no_floats(original_path):
    run_tool("export", original_path, "--out", "tum", "--format", "tum", "--depth-scale", 50)
    assert not list(Path("tum").glob("*/metres"))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [(("--depth-scale", 256), "requires --format tum"), (("--format", "TUM", "--depth-scale", "nan"), "from 1 to")],
)
def test_invalid_depth_scale_is_rejected(original_path, options, expected_message):
    assert expected_message in assert_tool_fails("export", original_path, "--out", "a", *options)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_export_leaves_nothing(original_path, monkeypatch, tmp_path, signal_number):
    monkeypatch.setattr(dataset_export, "write_pose_table", lambda *_: signal.raise_signal(signal_number))
    (tmp_path / ".a.partial/unfinished").mkdir(parents=True)  # A killed export leaves this.
    result = run_in_process("carla-capture", "export", original_path, "--out", "a")
    assert result.returncode == 1
    assert list(tmp_path.iterdir()) == []
