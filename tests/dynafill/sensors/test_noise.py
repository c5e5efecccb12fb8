import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dynafill.sensors.noise import add_depth_noise, add_mask_noise, add_motion_noise, compute_kinect_sigma_m

CENTER_DISTANCES_PX = np.hypot(*np.mgrid[-100:100, -100:100])
DISC_RADIUS_PX = 50
DISC = CENTER_DISTANCES_PX <= DISC_RADIUS_PX
ROAD_CLASS_ID = 7


@pytest.fixture(scope="module")
def blob_coverage():
    """How often each pixel is masked after noise, for two blobs that column 60 separates. The right one has a hole."""
    mask = np.zeros((120, 130), bool)
    mask[10:110, 10:60] = True
    mask[10:110, 61:120] = True
    mask[40:80, 80:105] = False
    return np.mean([add_mask_noise(mask, 0.5, np.random.default_rng(seed)) for seed in range(40)], axis=0)


@pytest.fixture(scope="module")
def noisy_planes_m():
    """Three adjacent planes, at 10 m, at 80 m and at the sky's depth, with noise of amount 0.5."""
    depth_m = np.tile(np.repeat(np.float32([10, 80, 1000]), 100), (100, 1))
    classes = np.full(depth_m.shape, ROAD_CLASS_ID)
    return np.hsplit(add_depth_noise(depth_m, classes, 0.5, np.random.default_rng(0)), 3)


def test_zero_mask_noise_keeps_the_outline():
    noisy_mask = add_mask_noise(DISC, 0, np.random.default_rng(0))
    assert (noisy_mask != DISC).sum() < 0.03 * DISC.sum()


@pytest.mark.parametrize("amount", [0.5, 1])
def test_mask_noise_moves_the_outline_by_a_fifth_of_the_radius(amount):
    rng = np.random.default_rng(0)
    coverage = np.mean([add_mask_noise(DISC, amount, rng) for _ in range(30)], axis=0)
    # The outline interpolates between two vertices, so its standard deviation is about 0.8 of theirs.
    outline_sigma_px = 0.8 * amount * DISC_RADIUS_PX / 5
    is_one_sigma_outside = np.abs(CENTER_DISTANCES_PX - DISC_RADIUS_PX - outline_sigma_px) < 1
    assert coverage[is_one_sigma_outside].mean() == pytest.approx(0.16, abs=0.05)


def test_empty_mask_stays_empty():
    assert not add_mask_noise(np.zeros_like(DISC), 1, np.random.default_rng(0)).any()


def test_overlapping_blobs_do_not_cancel(blob_coverage):
    assert blob_coverage[30:90, 60].mean() > 0.6  # Each blob covers this column half of the time.


def test_hole_in_a_blob_stays_open(blob_coverage):
    assert blob_coverage[60, 92] == 0


def test_depth_noise_follows_the_kinect_model(noisy_planes_m):
    near_m, _, _ = noisy_planes_m
    assert compute_kinect_sigma_m(10) == pytest.approx(0.176, abs=1e-3)
    assert near_m[:, :-1].std() == pytest.approx(0.088, rel=0.05)


def test_depth_noise_is_limited_to_five_meters(noisy_planes_m):
    _, far_m, _ = noisy_planes_m
    assert np.abs(far_m[:, 1:-1] - 80).max() == 5


def test_depth_noise_drops_edges(noisy_planes_m):
    near_m, far_m, _ = noisy_planes_m
    assert not near_m[:, -1].any()
    assert not far_m[:, 0].any()


def test_depth_noise_drops_part_of_the_sky(noisy_planes_m):
    _, _, sky_m = noisy_planes_m
    assert set(np.unique(sky_m)) == {0, 1000}
    assert (sky_m == 0).mean() == pytest.approx(0.5, abs=0.03)


def test_motion_noise_scales_one_meter_and_45_degrees():
    rng = np.random.default_rng(0)
    errors = np.array([add_motion_noise(np.eye(4), 0.2, rng) for _ in range(1000)])
    angles_deg = Rotation.from_matrix(errors[:, :3, :3]).as_euler("xyz", degrees=True)
    assert errors[:, :3, 3].std() == pytest.approx(0.2, rel=0.05)
    assert angles_deg.std() == pytest.approx(9, rel=0.05)
