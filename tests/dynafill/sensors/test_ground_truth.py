import numpy as np

from dynafill.sensors.ground_truth import select_ground_truth


def add_returns(scene, rows):
    """Return `scene` with recorded returns at `rows` of its central column."""
    sparse_depth_m = np.zeros_like(scene.target_depth_m)
    sparse_depth_m[rows, 128] = 5
    return scene._replace(sparse_depth_m=sparse_depth_m)


def test_recorded_lidar_limits_the_ground_truth_to_its_elevations(panel_scene):
    is_counted = select_ground_truth(add_returns(panel_scene, [120, 180]), None) > 0
    assert np.flatnonzero(is_counted[:, 128]).tolist() == list(range(120, 181))
    assert np.flatnonzero(is_counted[:, 0]).tolist() == list(range(117, 202))  # A beam is a cone.


def test_simulated_sensor_has_all_ground_truth_in_range(panel_scene):
    scene = add_returns(panel_scene, [120, 180])
    assert select_ground_truth(scene, "holes").all()
    assert not select_ground_truth(scene, "holes", max_depth_m=1).any()


def test_frame_without_returns_has_no_ground_truth(panel_scene):
    assert not select_ground_truth(add_returns(panel_scene, []), None).any()


def test_ground_truth_of_a_dataset_counts_everywhere(panel_scene):
    sample = add_returns(panel_scene, [120, 180])._replace(static_depth_m=None)
    assert select_ground_truth(sample, None, max_depth_m=1).all()
