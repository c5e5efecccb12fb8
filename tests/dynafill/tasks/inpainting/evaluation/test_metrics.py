import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dynafill.tasks.inpainting.evaluation.metrics import (
    compute_color_metrics,
    compute_flicker_metrics,
    compute_hole_depth_metrics,
)


def compute_reference_ssim(rgb, target_rgb):
    """Return scikit-image's mean SSIM and its map, with the parameters of Wang et al."""
    return structural_similarity(
        rgb, target_rgb, gaussian_weights=True, use_sample_covariance=False, channel_axis=2, full=True
    )


@pytest.fixture(scope="module")
def input_metrics(traffic_frame):
    return compute_color_metrics(traffic_frame.rgb, traffic_frame)


@pytest.fixture(scope="module")
def pasted_rgb(traffic_frame):
    return np.where(traffic_frame.mask[..., None], traffic_frame.rgb, traffic_frame.target_rgb)


@pytest.fixture
def frame_pair(turning_clip):
    """Two consecutive frames whose ground truth can be offset by 10 levels without overflow."""
    return [frame._replace(target_rgb=frame.target_rgb.clip(10, 245)) for frame in turning_clip[:2]]


@pytest.mark.parametrize("prefix", ["", "pasted_"])
def test_whole_frame_metrics_match_scikit_image(input_metrics, traffic_frame, pasted_rgb, prefix):
    rgb = pasted_rgb if prefix else traffic_frame.rgb
    expected_ssim, _ = compute_reference_ssim(rgb, traffic_frame.target_rgb)
    expected_psnr = peak_signal_noise_ratio(traffic_frame.target_rgb, rgb)
    assert input_metrics[f"{prefix}ssim"] == pytest.approx(expected_ssim, abs=1e-4)
    assert input_metrics[f"{prefix}psnr"] == pytest.approx(expected_psnr, abs=1e-3)


def test_hole_metrics_match_scikit_image(input_metrics, traffic_frame):
    _, ssim_map = compute_reference_ssim(traffic_frame.rgb, traffic_frame.target_rgb)
    pixels = traffic_frame.rgb[traffic_frame.mask]
    target_pixels = traffic_frame.target_rgb[traffic_frame.mask]
    assert input_metrics["hole_ssim"] == pytest.approx(ssim_map[traffic_frame.mask].mean(), abs=5e-3)
    assert input_metrics["hole_psnr"] == pytest.approx(peak_signal_noise_ratio(target_pixels, pixels), abs=1e-3)
    assert input_metrics["hole_l1"] == pytest.approx(np.abs(pixels / 255 - target_pixels / 255).mean())


def test_shadow_metrics_measure_only_outside_the_mask(input_metrics, traffic_frame, pasted_rgb):
    assert input_metrics["shadow_l1"] > 2 / 255
    assert compute_color_metrics(pasted_rgb, traffic_frame)["shadow_psnr"] == 60


def test_depth_metrics_equal_a_constant_offset(traffic_frame):
    metrics = compute_hole_depth_metrics(traffic_frame.target_depth_m + 2, traffic_frame)
    expected = {"depth_rmse": 2, "depth_mae": 2, "depth_rmse_all": 2, "depth_mae_all": 2}
    assert metrics == pytest.approx(expected, abs=1e-4)


def test_flicker_is_the_change_of_the_error(frame_pair, paired_dataset):
    previous_frame, frame = frame_pair
    previous_images = [previous_frame.target_rgb + 10, previous_frame.target_rgb + 10]
    images = [frame.target_rgb + 10, frame.target_rgb - 10]
    constant, alternating = compute_flicker_metrics(
        previous_images, images, previous_frame, frame, paired_dataset.intrinsics
    )
    assert constant["flicker"] < 1e-5
    assert alternating["flicker"] == pytest.approx(20 / 255, rel=1e-3)


def test_flicker_compensates_for_the_camera_motion(frame_pair, paired_dataset):
    previous_frame, frame = frame_pair
    black_images = [np.zeros_like(frame.rgb)]  # Their error is the scene itself, which moves.

    def compute_flicker(current_frame):
        intrinsics = paired_dataset.intrinsics
        (metrics,) = compute_flicker_metrics(black_images, black_images, previous_frame, current_frame, intrinsics)
        return metrics["flicker"]

    frame_without_motion = frame._replace(world_from_camera=previous_frame.world_from_camera)
    assert compute_flicker(frame) < compute_flicker(frame_without_motion) / 1.5
