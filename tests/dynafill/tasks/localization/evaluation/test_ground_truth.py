"""The correctness of matches, by pose and by the numbers in file names."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dynafill.tasks.localization.evaluation.ground_truth import PoseGroundTruth, find_number_ground_truth
from dynafill.tasks.localization.evaluation.metrics import compute_hit_percentages, compute_retrieval_hits


def create_poses(positions_and_yaws):
    """Return poses [N, 4, 4] from pairs of an x in meters and a yaw in degrees."""
    poses = np.tile(np.eye(4), (len(positions_and_yaws), 1, 1))
    for pose, (x_m, yaw_deg) in zip(poses, positions_and_yaws):
        pose[0, 3] = x_m
        pose[:3, :3] = Rotation.from_euler("z", yaw_deg, degrees=True).as_matrix()
    return poses


def test_pose_metrics_account_for_ties_and_rotation():
    database_poses = create_poses([(0, 0), (0.01, 0), (0.4, 0), (0, 180), (30, 0)])
    ground_truth = PoseGroundTruth(database_poses, create_poses([(0, 1)] * 4), radius_m=25)
    match_indices = np.array([[1, 4], [2, 0], [3, 4], [4, 2]])
    expected_scores = {
        "top1": 25,
        "top5": 50,
        "within_25cm": 25,
        "within_50cm": 50,
        "within_5m": 50,
        "precision": 75,
        "recall_curve": [75, 100],
    }
    scores = compute_hit_percentages(compute_retrieval_hits(ground_truth, match_indices), ground_truth.is_scored)
    assert {key: scores[key] for key in expected_scores} == expected_scores


@pytest.mark.parametrize(("match_index", "is_correct"), [(0, True), (1, True), (2, False)])
def test_match_is_correct_if_its_last_number_is_within_three(match_index, is_correct):
    ground_truth = find_number_ground_truth(["v2_1.png", "v2_4.png", "v2_5.png"], ["01.jpg"])
    hits = compute_retrieval_hits(ground_truth, np.array([[match_index]]))
    assert hits["precision"][0] == is_correct


@pytest.mark.parametrize(
    ("database_labels", "query_labels"),
    [
        pytest.param(["IMG_7.jpg"], ["IMG_912.jpg"], id="disjoint numbers"),
        pytest.param(["0", "1"], ["0"], id="frame indices"),
        pytest.param(["a.png"], ["a.png"], id="no numbers"),
        pytest.param(["1.5.png"], ["1.5.png"], id="timestamps"),
    ],
)
def test_numbers_that_identify_no_location_give_no_ground_truth(database_labels, query_labels):
    assert find_number_ground_truth(database_labels, query_labels) is None
