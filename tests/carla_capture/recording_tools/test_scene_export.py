"""`carla-capture export` to COLMAP and nerfstudio."""

import json
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import pytest
from PIL import Image

from tests.support.recording_tools import run_tool
from tests.support.recordings import DYNAMIC_CLASS_IDS, read_datasets
from tests.support.synthetic_recordings import write_straight_drive

ROAD_CLASS_ID = 7


@pytest.fixture(scope="module")
def datasets(drive_path):
    return read_datasets(drive_path)


@pytest.fixture(scope="module")
def export_scene(drive_path, datasets, tmp_path_factory):
    """A function that exports the dynamic world of the sequence that turns most, and returns its directory."""
    yaw_steps_deg = np.abs(np.diff(np.unwrap(datasets["dynamic/pose"][:, 5], period=360), prepend=np.nan))
    yaw_steps_deg[np.diff(datasets["sequence"], prepend=-1) != 0] = 0
    index = np.bincount(datasets["sequence"], yaw_steps_deg).argmax()

    def export(export_format):
        directory = tmp_path_factory.mktemp(export_format)
        options = ("--format", export_format, "--world", "dynamic", "--sequence", index)
        run_tool("export", drive_path, "--out", directory, *options)
        (scene_directory,) = directory.iterdir()
        return scene_directory

    return export


@pytest.fixture(scope="module")
def colmap_directory(export_scene):
    return export_scene("colmap")


@pytest.fixture(scope="module")
def nerfstudio_directory(export_scene):
    return export_scene("nerfstudio")


def load_model(directory):
    return pycolmap.Reconstruction(directory / "sparse/0")


def compute_tracking_errors(directory, model, frame_offset=0):
    """Track each image's points into the next image by their appearance alone, and compare with COLMAP's projection.

    `frame_offset` projects with the pose of a later image instead.
    """
    errors_px = []
    for image_id, next_id in list(pairwise(sorted(model.images)))[:-1:3]:
        image, next_image = model.images[image_id], model.images[next_id]
        shared_ids = {point.point3D_id for point in next_image.points2D}
        observations = [point for point in image.points2D if point.point3D_id in shared_ids]
        pixels = np.float32([point.xy for point in observations]) - 0.5
        gray, next_gray = (cv2.imread(directory / "images" / item.name, 0) for item in (image, next_image))
        tracked_pixels, is_found, _ = cv2.calcOpticalFlowPyrLK(gray, next_gray, pixels, None, winSize=(9, 9))
        returned_pixels, _, _ = cv2.calcOpticalFlowPyrLK(next_gray, gray, tracked_pixels, None, winSize=(9, 9))
        is_reliable = (is_found[:, 0] == 1) & (np.linalg.norm(returned_pixels - pixels, axis=1) < 0.2)
        positions = np.array([model.points3D[point.point3D_id].xyz for point in observations])
        camera_points = model.images[next_id + frame_offset].cam_from_world() * positions
        projected_pixels = next_image.camera.img_from_cam(camera_points)
        errors_px += np.linalg.norm(projected_pixels - 0.5 - tracked_pixels, axis=1)[is_reliable].tolist()
    assert len(errors_px) > 1000
    return errors_px


def test_colmap_points_reproject_onto_independently_tracked_pixels(colmap_directory):
    model = load_model(colmap_directory)
    assert np.nanmedian(compute_tracking_errors(colmap_directory, model)) < 1
    assert np.nanmedian(compute_tracking_errors(colmap_directory, model, frame_offset=1)) > 2


def test_colmap_tracks_are_consistent(colmap_directory):
    model = load_model(colmap_directory)
    model.update_point_3d_errors()
    assert model.is_valid()
    assert model.num_reg_images() == len(list(colmap_directory.glob("images/*.png")))
    assert max(point.error for point in model.points3D.values()) < 1e-6
    assert min(point.track.length() for point in model.points3D.values()) == 2


def test_colmap_track_starts_at_the_center_of_a_background_pixel(colmap_directory, datasets):
    model = load_model(colmap_directory)
    image = model.images[1]
    frame_index = int(Path(image.name).stem)
    pixels = np.array([point.xy for point in image.points2D])
    points = [model.points3D[point.point3D_id] for point in image.points2D]
    columns, rows = pixels.astype(int).T
    assert pixels % 1 == pytest.approx(0.5)
    assert image.camera.params == pytest.approx([64, 64, 64, 64])
    np.testing.assert_array_equal(
        [point.color for point in points], datasets["dynamic/rgb"][frame_index, rows, columns]
    )

    # Half a pixel of error would lift a point of the road by 1/128 of its depth.
    is_road = datasets["dynamic/semantics"][frame_index, rows, columns] == ROAD_CLASS_ID
    assert is_road.sum() > 30
    assert np.median([abs(point.xyz[2]) for point in np.compress(is_road, points)]) < 0.005


def test_colmap_has_no_point_on_the_traffic(colmap_directory, datasets):
    for image in load_model(colmap_directory).images.values():
        columns, rows = np.array([point.xy for point in image.points2D]).astype(int).T
        classes = datasets["dynamic/semantics"][int(Path(image.name).stem), rows, columns]
        assert not np.isin(classes, DYNAMIC_CLASS_IDS).any()


def test_nerfstudio_rays_end_on_the_road(nerfstudio_directory, datasets):
    transforms = json.loads((nerfstudio_directory / "transforms.json").read_text())
    frame = transforms["frames"][20]
    frame_index = int(Path(frame["file_path"]).stem)
    depth_m = np.array(Image.open(nerfstudio_directory / frame["depth_file_path"])) / 1000
    rows, columns = np.nonzero((datasets["dynamic/semantics"][frame_index] == ROAD_CLASS_ID) & (depth_m > 0))

    # nerfstudio's rays pass through the pixel centers, in OpenGL's axes.
    right = (columns + 0.5 - transforms["cx"]) / transforms["fl_x"]
    up = -(rows + 0.5 - transforms["cy"]) / transforms["fl_y"]
    camera_points = np.stack([right, up, -np.ones(len(rows))]) * depth_m[rows, columns]  # [3, N]
    matrix = np.array(frame["transform_matrix"])
    heights_m = matrix[2, :3] @ camera_points + matrix[2, 3]
    assert np.linalg.det(matrix) == pytest.approx(1)
    assert np.median(np.abs(heights_m)) < 0.005
    assert (nerfstudio_directory / transforms["ply_file_path"]).stat().st_size > 10_000


@pytest.mark.parametrize(("export_format", "mask_name"), [("colmap", "000001.png.png"), ("nerfstudio", "000001.png")])
def test_mask_is_black_on_the_traffic_of_the_dynamic_world(original_path, export_format, mask_name):
    run_tool("export", original_path, "--out", "a", "--format", export_format)
    mask = np.array(Image.open(f"a/000000-dynamic/masks/{mask_name}"))
    assert not mask[:10, :10].any()
    assert mask.sum() == (32 * 32 - 100) * 255
    assert not Path("a/000000-static/masks").exists()
    np.testing.assert_array_equal(
        Image.open("a/000001-static/images/000004.png"), read_datasets(original_path)["static/rgb"][4]
    )


def test_nerfstudio_lists_masks_only_in_the_dynamic_world(original_path):
    run_tool("export", original_path, "--out", "a", "--format", "nerfstudio", "--sequence", 1)
    dynamic, static = (json.loads(path.read_text()) for path in sorted(Path("a").glob("*/transforms.json")))
    assert dynamic["frames"][0]["mask_path"] == "masks/000003.png"
    assert "mask_path" not in static["frames"][0]


def test_single_wide_frame_is_a_model_without_points():
    path = write_straight_drive(Path("a.h5"), lengths=(1,), size=(48, 20))
    run_tool("export", path, "--out", "a", "--format", "colmap")
    model = load_model(Path("a/000000-static"))
    assert (model.num_reg_images(), model.num_points3D()) == (1, 0)
    assert (model.cameras[1].width, model.cameras[1].height) == (48, 20)
    assert model.cameras[1].params == pytest.approx([24, 24, 24, 10])
