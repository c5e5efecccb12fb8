import numpy as np
import pytest

from dynafill.sensors.lidar import simulate_lidar

BASELINE_M = 0.3


def scan_scene(scene, beam_count, offset_x_m=0):
    rng = np.random.default_rng(0)
    origin_m = np.float32([offset_x_m, 0, 0])
    return simulate_lidar(
        scene.target_depth_m, scene.static_depth_m, scene.intrinsics, beam_count, rng, origin_m=origin_m
    )


@pytest.fixture
def wall_returns(panel_scene):
    """Where a LiDAR to the right of the camera hits the wall, within the rows of the panel."""
    return scan_scene(panel_scene, 64, BASELINE_M)[90:160] > 15


@pytest.mark.parametrize("beam_count", [16, 64])
def test_returns_lie_on_evenly_spaced_beams(panel_scene, beam_count):
    rows, columns = np.nonzero(scan_scene(panel_scene, beam_count))
    elevations_rad = np.arctan2(rows - 127.5, np.hypot(columns - 127.5, 128))
    beam_positions = elevations_rad / (np.pi / 2 / beam_count)
    phase_coherence = abs(np.exp(2j * np.pi * beam_positions).mean())
    assert phase_coherence > 0.6
    assert abs(np.ptp(beam_positions) - beam_count) < 2


@pytest.mark.parametrize("beam_count", [16, 64])
def test_lidar_at_the_camera_measures_the_visible_depth(panel_scene, beam_count):
    sparse_depth_m = scan_scene(panel_scene, beam_count)
    errors_m = np.abs(sparse_depth_m - panel_scene.target_depth_m)
    assert errors_m[sparse_depth_m > 0].max() < 0.1


def test_offset_lidar_measures_behind_the_near_edge(wall_returns):
    parallax_px = 128 * BASELINE_M * (1 / 3 - 1 / 20)
    _, panel_columns = np.nonzero(wall_returns[:, 80:170])
    assert len(panel_columns) > 20
    assert 90 - parallax_px - 2 < panel_columns.min() < 90 - parallax_px + 3


def test_offset_lidar_is_occluded_beside_the_far_edge(wall_returns):
    assert not wall_returns[:, 72:80].any()
    assert wall_returns[:, 55:65].any()
