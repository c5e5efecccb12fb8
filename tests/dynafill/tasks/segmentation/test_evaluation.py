import json
import shutil

import numpy as np
import pytest

from dynafill.recording.labels import CLASSES, PEDESTRIAN, VEHICLE
from dynafill.tasks.segmentation.evaluation import compute_confusion_matrix, compute_iou_scores
from tests.support.commands import run_command

ROAD = CLASSES.index("road")


def test_iou_scores_match_a_manual_calculation():
    pixel_counts = {  # by ground truth and prediction
        (ROAD, ROAD): 90,
        (ROAD, VEHICLE): 10,
        (VEHICLE, VEHICLE): 25,
        (VEHICLE, PEDESTRIAN): 5,
        (PEDESTRIAN, ROAD): 10,
    }
    class_pairs = np.repeat(np.uint8(list(pixel_counts)), list(pixel_counts.values()), axis=0)
    scores = compute_iou_scores(compute_confusion_matrix(*class_pairs.T))
    expected = {
        "road_iou": 90 / 110,
        "vehicle_iou": 25 / 40,
        "pedestrian_iou": 0,
        "dynamic_iou": 30 / 50,
        "mean_iou": (90 / 110 + 25 / 40) / 3,
    }
    assert scores == pytest.approx(expected)


def test_class_that_is_only_predicted_has_no_score():
    confusion_matrix = compute_confusion_matrix(np.uint8([ROAD, ROAD]), np.uint8([ROAD, VEHICLE]))
    assert compute_iou_scores(confusion_matrix) == {"road_iou": 0.5, "mean_iou": 0.5}


def test_trained_segmenter_finds_the_road(segmenter_run, tmp_path):
    run_directory = shutil.copytree(segmenter_run, tmp_path / "run")
    run_command("dynafill-eval", "--run", run_directory)
    assert json.loads((run_directory / "eval/metrics.json").read_text())["methods"]["model"]["road_iou"] > 0.6
