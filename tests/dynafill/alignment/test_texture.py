"""Texture in the fill of a still image, through `Inpainter`."""

import cv2
import numpy as np
import pytest

from dynafill import Inpainter
from dynafill.alignment.texture import copy_texture
from dynafill.alignment.texture_refiner import refine_texture
from dynafill.image.masks import dilate_mask
from tests.support.scenes import create_box_mask, create_smooth_inpainter, create_texture, paste_occluder


@pytest.fixture
def inpainter():
    inpainter = create_smooth_inpainter()
    inpainter.network.max_texture_magnification = 0
    return inpainter


def measure_finest_detail(rgb, mask):
    return cv2.Laplacian(rgb, cv2.CV_32F)[mask].std()


@pytest.mark.parametrize("size", [(120, 160), (481, 643)])
def test_fill_has_the_detail_of_the_input_resolution(inpainter, size):
    rgb = create_texture(*size)
    mask = create_box_mask(size, size[1] // 2, size[1] // 5)
    result = inpainter.step(paste_occluder(rgb, mask), mask)
    assert 0.5 < measure_finest_detail(result.rgb, mask) / measure_finest_detail(rgb, mask) < 1.2
    assert not result.confidence[mask].any()
    is_distant = ~dilate_mask(mask, 12)
    assert np.array_equal(result.rgb[is_distant], rgb[is_distant])


def test_each_surface_gets_its_own_texture(inpainter):
    rgb = create_texture(160, 200)
    rgb[:80] = (200, 220, 250)
    mask = create_box_mask(rgb.shape, 90, 24)
    result = inpainter.step(paste_occluder(rgb, mask), mask).rgb
    assert measure_finest_detail(result, np.s_[42:56, 92:112]) < 0.1 * measure_finest_detail(
        result, np.s_[100:118, 92:112]
    )


@pytest.mark.parametrize(("size", "hole"), [((50, 200), np.s_[47:, 80:120]), ((200, 50), np.s_[80:120, 48:])])
def test_thin_hole_at_the_edge_gets_texture(inpainter, size, hole):
    rgb = create_texture(*size)
    mask = np.zeros(size, bool)
    mask[hole] = True
    view = inpainter.prepare_frame(paste_occluder(rgb, mask), mask, None, None).view
    assert np.mean(copy_texture(view)[mask] != view.image.numpy()[mask]) > 0.5


def test_refiner_lowers_the_error_of_the_copied_texture():
    rgb = create_texture(160, 200)
    mask = create_box_mask(rgb.shape, 90, 24)
    view = Inpainter.load().prepare_frame(paste_occluder(rgb, mask), mask, None, None).view
    copied_rgb = copy_texture(view)
    refined_rgb = refine_texture(view, copied_rgb)
    assert cv2.PSNR(refined_rgb, rgb) > cv2.PSNR(copied_rgb, rgb) + 0.1
    assert np.array_equal(refined_rgb[~dilate_mask(mask)], copied_rgb[~dilate_mask(mask)])


def test_video_frames_get_no_texture(inpainter):
    rgb = create_texture(120, 160)
    mask = create_box_mask(rgb.shape, 80, 32)
    frames = [inpainter.prepare_frame(paste_occluder(rgb, mask), mask, None, None) for _ in range(2)]
    for frame, future in ((frames[0], frames[1:]), (frames[1], [])):
        result = inpainter.complete_frame(frame, future).rgb.numpy()
        assert measure_finest_detail(result, np.s_[40:80, 86:106]) < 0.1 * measure_finest_detail(rgb, mask)


@pytest.mark.parametrize(("size", "masked_row_count"), [((8, 8), 2), ((31, 200), 2), ((64, 64), 60), ((64, 64), 64)])
def test_image_without_a_source_tile_keeps_its_fill(inpainter, size, masked_row_count):
    rgb = np.full((*size, 3), 90, np.uint8)
    mask = np.zeros(size, bool)
    mask[:masked_row_count] = True
    assert np.array_equal(inpainter.step(rgb, mask).rgb, create_smooth_inpainter().step(rgb, mask).rgb)
