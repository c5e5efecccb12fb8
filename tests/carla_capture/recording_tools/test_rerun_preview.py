"""`carla-capture preview --rerun`."""

import io
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from rerun.chunk import RrdReader
from scipy.spatial.transform import Rotation

from carla_capture.errors import CaptureError
from carla_capture.recording_tools import rerun_preview
from dynafill.recording import Recording
from tests.support.recording_tools import assert_tool_fails, run_tool
from tests.support.recordings import DYNAMIC_CLASS_IDS, read_datasets
from tests.support.synthetic_recordings import write_straight_drive

FRAME_COUNT = 70  # more than one sequence


def read_components(path):
    """Return the values in the .rrd file `path`, by entity path and component, and then by frame."""
    components = defaultdict(dict)
    for chunk in RrdReader(path).stream():
        batch = chunk.to_record_batch()
        for row in batch.select([name for name in batch.column_names if name != "log_time"]).to_pylist():
            for name, value in row.items():
                components[chunk.entity_path, name][row.get("frame")] = value
    return components


def read_camera_pose(components, frame_index):
    """Return the rotation [3, 3] and the translation [3] of the camera. Rerun's matrices are column-major."""
    (rotation,) = components["/world/camera", "Transform3D:mat3x3"][frame_index]
    (translation,) = components["/world/camera", "Transform3D:translation"][frame_index]
    return np.reshape(rotation, (3, 3)).T, np.array(translation)


@pytest.fixture(autouse=True)
def placeholder_coverage_plot(monkeypatch):
    monkeypatch.setattr("carla_capture.recording_tools.preview.plot_coverage", lambda _recording, path: path.touch())


@pytest.fixture(scope="module")
def datasets(drive_path):
    return read_datasets(drive_path)


@pytest.fixture(scope="module")
def components(drive_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("rerun") / "scene.rrd"
    with Recording(drive_path) as recording:
        rerun_preview.write_rerun_file(recording, path, FRAME_COUNT)
    return read_components(path)


@pytest.mark.parametrize("world", ["dynamic", "static"])
def test_each_frame_has_the_image_of_its_world(components, datasets, world):
    blobs = components[f"/world/camera/image/{world}", "EncodedImage:blob"]
    rgb = np.array(Image.open(io.BytesIO(bytes(blobs[65][0]))), int)
    errors = {name: np.abs(rgb - datasets[f"{name}/rgb"][65]).mean() for name in ("dynamic", "static")}
    assert sorted(blobs) == list(range(FRAME_COUNT))
    assert min(errors, key=errors.get) == world
    assert errors[world] < 4


def test_boxes_contain_the_masked_pixels(components, datasets):
    is_contained = []
    for frame_index in range(0, FRAME_COUNT, 7):
        rows, columns = np.nonzero(np.isin(datasets["dynamic/semantics"][frame_index], DYNAMIC_CLASS_IDS))
        rays = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) @ np.linalg.inv(datasets["K"]).T
        rotation, translation = read_camera_pose(components, frame_index)
        points = (rays * datasets["dynamic/depth"][frame_index, rows, columns, None]) @ rotation.T + translation
        names = ("centers", "half_sizes", "quaternions")
        boxes = zip(*(components["/world/actors", f"Boxes3D:{name}"][frame_index] for name in names))
        is_in_a_box = np.zeros(len(points), bool)
        for center, half_size, quaternion in boxes:
            box_points = (points - center) @ Rotation.from_quat(quaternion).as_matrix()
            is_in_a_box |= (np.abs(box_points) < np.add(half_size, 0.1)).all(axis=1)
        is_contained += is_in_a_box.tolist()
    assert len(is_contained) > 500
    assert np.mean(is_contained) > 0.98


def test_route_is_whole_and_lies_on_the_point_cloud(components, datasets):
    strips = components["/world/route", "LineStrips3D:strips"][0]
    clouds = components["/world/points", "Points3D:positions"]
    assert np.concatenate(strips) == pytest.approx(datasets["dynamic/ego_pose"][:, :3] * [1, -1, 1], abs=1e-3)
    assert len(clouds) == datasets["sequence"][FRAME_COUNT - 1] + 1
    assert np.linalg.norm(np.array(clouds[0]) - strips[0][-1], axis=1).min() < 0.5


def test_lidar_points_project_onto_their_depth():
    path = write_straight_drive(Path("a.h5"), size=(48, 20), mount_deg=(0, -10, 5), sensors=("instances", "lidar"))
    assert "rerun a-preview/scene.rrd" in run_tool("preview", path, "--rerun")
    datasets = read_datasets(path)
    points = np.array(read_components("a-preview/scene.rrd")["/world/camera/lidar", "Points3D:positions"][4])
    columns, rows, _ = (datasets["K"] @ points.T / points[:, 2]).astype(int)
    assert points[:, 2] == pytest.approx(datasets["dynamic/depth"][4, rows, columns], abs=1e-3)
    assert Image.open("a-preview/sheet.png").size == (9 * 48, 5 * 20)


def test_imported_recording_needs_no_socket_and_no_viewer(exported_directory):
    run_tool("import", exported_directory, "--out", "a.h5")
    process = psutil.Process()
    resources_before = {*process.net_connections(), *process.children()}
    run_tool("preview", "a.h5", "--rerun")
    assert {*process.net_connections(), *process.children()} <= resources_before
    assert read_components("a-preview/scene.rrd")["/world/actors", "Boxes3D:centers"][0] == []


def test_scene_stays_replaceable_after_a_preview_without_it(original_path):
    for options in (["--rerun"], [], ["--rerun"]):
        run_tool("preview", original_path, "--out", "a", *options)


def test_scene_of_another_program_is_not_replaced(original_path):
    Path("scene.rrd").write_text("another program's")
    run_tool("preview", original_path, "--out", ".")
    assert "scene.rrd exists" in assert_tool_fails("preview", original_path, "--out", ".", "--rerun")
    assert Path("scene.rrd").read_text() == "another program's"


def test_full_disk_is_reported_as_a_user_error(original_path):
    with Recording(original_path) as recording, pytest.raises(CaptureError, match="free space"):
        rerun_preview.write_rerun_file(recording, Path("/dev/full"), 5)


def test_missing_extra_is_reported_before_any_work(original_path, monkeypatch):
    monkeypatch.delitem(sys.modules, rerun_preview.__name__)
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert "pip install rerun-sdk" in assert_tool_fails("preview", original_path, "--out", "a", "--rerun")
