"""`dynafill-run` with an inpainting model."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dynafill import Inpainter
from dynafill.io.trajectories import read_trajectory
from tests.support.commands import assert_command_fails, run_command
from tests.support.inpainting import compute_masked_error, write_lossless_video

FIRST_FILE_NUMBER = 8  # The names then have both one and two digits.
MASK_OPTIONS = ("--masks", "in/labels", "--mask-classes", "4,10")
ONLINE_OPTIONS = ("--lookahead", 0)
PRECEDING_FRAME_COUNT = 3  # of the previous sequence
CAMERA_OPTIONS = ("--depth-scale", 1000, "--intrinsics", "64,64,63.5,63.5")


def read_image(path):
    return np.array(Image.open(path))


def count_video_frames(path):
    return cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT)


def write_input_directory(directory, frames):
    """Write the colors, the depth in millimeters and the classes of `frames` into `directory`."""
    for number, frame in enumerate(frames, FIRST_FILE_NUMBER):
        depth_mm = np.where(frame.depth_m < 65, frame.depth_m * 1000, 0).round().astype(np.uint16)
        for name, image in {"rgb": frame.rgb, "depth": depth_mm, "labels": frame.classes}.items():
            (directory / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / name / f"é {number}.png")


@pytest.fixture
def input_directory(working_directory, traffic_clip):
    """`in/` in the working directory, with the files of `traffic_clip`."""
    write_input_directory(working_directory / "in", traffic_clip)
    return working_directory / "in"


@pytest.fixture(scope="module")
def mapped_directory(tmp_path_factory, traffic_clip, trained_run):
    """A directory with `traffic_clip` in `in/`, and in `out/` its result with estimated poses and a map."""
    directory = tmp_path_factory.mktemp("mapped")
    write_input_directory(directory / "in", traffic_clip)
    options = (*MASK_OPTIONS, *CAMERA_OPTIONS, "--model", trained_run, "--map", "--out", "out")
    run_command("dynafill-run", "in", *options, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def shortest_sequence(paired_dataset):
    """The shortest sequence but the first, so that a reset of the state precedes it."""
    return min(paired_dataset.recording.sequences[1:], key=len)


@pytest.fixture(scope="module")
def expected_results(paired_dataset, shortest_sequence, trained_run):
    """The results of the Python interface for `shortest_sequence`."""
    inpainter = Inpainter.load(trained_run, paired_dataset.intrinsics)
    frames = [paired_dataset[index] for index in shortest_sequence]
    return [inpainter.step(frame.rgb, frame.mask, frame.depth_m, frame.world_from_camera) for frame in frames]


def test_run_on_a_recording_matches_the_python_interface(
    drive_path, trained_run, shortest_sequence, expected_results, working_directory
):
    frame_count = len(shortest_sequence) + PRECEDING_FRAME_COUNT
    selection = ("--start", shortest_sequence[0] - PRECEDING_FRAME_COUNT, "--max-frames", frame_count)
    run_command("dynafill-run", drive_path, *selection, *ONLINE_OPTIONS, "--model", trained_run, "--out", "out")
    for frame_index, expected in zip(shortest_sequence, expected_results, strict=True):
        assert np.abs(read_image(f"out/rgb/{frame_index:06d}.png") - expected.rgb.astype(int)).max() <= 1
        expected_depth_m = np.where(expected.depth < 256, expected.depth, 0)
        assert np.allclose(read_image(f"out/depth/{frame_index:06d}.png") / 256, expected_depth_m, atol=0.02)
    assert count_video_frames("out/video.mp4") == frame_count


def test_run_on_a_tum_export_matches_the_python_interface(
    drive_path, paired_dataset, trained_run, shortest_sequence, expected_results, working_directory
):
    sequence_index = paired_dataset.recording.sequences.index(shortest_sequence)
    run_command("carla-capture", "export", drive_path, "--format", "tum", "--out", "tum")
    options = (*ONLINE_OPTIONS, "--model", trained_run, "--out", "out")
    run_command("dynafill-run", f"tum/{sequence_index:06d}-dynamic", *options)
    for path, expected in zip(sorted(Path("out/rgb").iterdir()), expected_results, strict=True):
        assert np.abs(read_image(path) - expected.rgb.astype(int)).mean() < 0.5


def test_run_on_a_directory_removes_the_traffic(mapped_directory, traffic_clip):
    frame = traffic_clip[-1]
    rgb = read_image(mapped_directory / "out/rgb/é 13.png")
    assert compute_masked_error(rgb, frame) < 0.7 * compute_masked_error(frame.rgb, frame)


def test_run_preserves_the_depth_outside_the_mask(mapped_directory, traffic_clip):
    is_static = ~traffic_clip[-1].mask
    input_depth = read_image(mapped_directory / "in/depth/é 13.png")
    assert np.array_equal(read_image(mapped_directory / "out/depth/é 13.png")[is_static], input_depth[is_static])


def test_run_writes_the_estimated_trajectory(mapped_directory, traffic_clip):
    actual_m = read_trajectory(mapped_directory / "out/trajectory.txt").poses[-1, :3, 3]
    expected_m = np.linalg.solve(traffic_clip[0].world_from_camera, traffic_clip[-1].world_from_camera)[:3, 3]
    assert np.linalg.norm(actual_m - expected_m) < 0.2 * np.linalg.norm(expected_m)


def test_map_has_the_road_at_the_camera_height(mapped_directory):
    points = cv2.loadPointCloud(str(mapped_directory / "out/map.ply"))[0].reshape(-1, 3)
    assert np.percentile(points[:, 1], 90) == pytest.approx(1.8, abs=0.15)  # The y axis points down.


def test_run_keeps_the_output_before_an_unreadable_frame(input_directory, traffic_clip, trained_run):
    poses = [frame.world_from_camera for frame in traffic_clip]
    np.savetxt("poses.txt", [pose[:3].ravel() for pose in poses])
    (input_directory / "rgb/é 12.png").write_text("truncated")
    options = (*MASK_OPTIONS, *CAMERA_OPTIONS, "--poses", "poses.txt", "--map", "--model", trained_run)
    options += ("--pose-convention", "opencv")  # Checking the poses would read the frame before any output.
    assert "é 12.png cannot be read" in assert_command_fails("dynafill-run", "in", *options, "--out", "out")
    assert np.allclose(read_trajectory(Path("out/trajectory.txt")).poses, poses[:4])
    assert len(list(Path("out/rgb").iterdir())) == 4
    assert count_video_frames("out/video.mp4") == 4
    assert Path("out/map.ply").stat().st_size > 10_000


def test_run_reports_empty_masks_and_lost_tracking(input_directory):
    for path in (input_directory / "depth").iterdir():
        Image.fromarray(np.zeros((128, 128), np.uint16)).save(path)
    options = ("--masks", "in/labels", "--mask-classes", 99, *CAMERA_OPTIONS)
    stdout = run_command("dynafill-run", "in", *options, "--out", "out")
    assert "6 of 6 had nothing masked" in stdout
    assert "5 of 6 could not be tracked" in stdout


def test_run_on_a_video_accepts_masks_with_another_numbering(input_directory, traffic_clip, trained_run):
    write_lossless_video("a.avi", [frame.rgb for frame in traffic_clip], fps=25)
    run_command("dynafill-run", "a.avi", *MASK_OPTIONS, *ONLINE_OPTIONS, "--model", trained_run, "--out", "out")
    expected_names = {"comparison.jpg", "confidence", "inpainted.mp4", "rgb", "video.mp4"}
    assert {path.name for path in Path("out").iterdir()} == expected_names
    inpainter = Inpainter.load(trained_run)
    expected_images = [inpainter.step(frame.rgb, frame.mask).rgb for frame in traffic_clip]
    assert np.array_equal(read_image("out/rgb/000005.png"), expected_images[-1])
    assert cv2.VideoCapture("out/video.mp4").get(cv2.CAP_PROP_FPS) == 25
