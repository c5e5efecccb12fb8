"""`carla-capture preview`."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dynafill.recording import Recording
from tests.support.recording_tools import run_tool

STREET_COLOR = (222, 222, 222)
FIRST_WEATHER_COLOR = (31, 119, 180)
MIN_DRIVE_PIXEL_COUNT = 150  # The legend's sample line alone has about 40.


@pytest.fixture(scope="module")
def preview_directory(drive_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("preview")
    run_tool("preview", drive_path, "--out", directory, "--max-frames", 30)
    return directory


def count_pixels(path, color):
    rgb = np.array(Image.open(path).convert("RGB"))
    return np.count_nonzero((rgb == color).all(axis=2))


def test_contact_sheet_has_six_panels_for_eight_frames(preview_directory):
    assert Image.open(preview_directory / "sheet.png").size == (6 * 128, 8 * 128)


def test_contact_sheet_starts_with_the_color_images(preview_directory, drive_path):
    with Recording(drive_path) as recording:
        frame_index = len(recording) // 16
        expected = np.hstack([recording.read("dynamic/rgb", frame_index), recording.read("static/rgb", frame_index)])
    np.testing.assert_array_equal(np.array(Image.open(preview_directory / "sheet.png"))[:128, :256], expected)


def test_coverage_map_shows_the_streets(preview_directory):
    assert count_pixels(preview_directory / "coverage.png", STREET_COLOR) > 10_000


def test_coverage_map_shows_the_drive(preview_directory):
    assert count_pixels(preview_directory / "coverage.png", FIRST_WEATHER_COLOR) > MIN_DRIVE_PIXEL_COUNT


def test_video_stops_at_max_frames(preview_directory):
    assert cv2.VideoCapture(str(preview_directory / "video.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 30


def test_imported_recording_is_previewed_without_a_map(exported_directory):
    run_tool("import", exported_directory, "--out", "a.h5")
    run_tool("preview", "a.h5")
    assert count_pixels(Path("a-preview/coverage.png"), FIRST_WEATHER_COLOR) > MIN_DRIVE_PIXEL_COUNT
