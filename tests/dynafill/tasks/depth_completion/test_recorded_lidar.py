"""Depth completion takes a recording's own LiDAR as its sparse input."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from dynafill.datasets.depth_dataset import RecordedDepthDataset
from dynafill.recording import Recording
from tests.support.commands import run_command
from tests.support.depth_completion import create_training_data
from tests.support.synthetic_recordings import LIDAR_ROW_STRIDE, write_straight_drive


@pytest.fixture(scope="module")
def lidar_path(tmp_path_factory):
    """A recording whose LiDAR scans every fourth row without noise, within the 256 m that KITTI's files hold."""
    path = write_straight_drive(tmp_path_factory.mktemp("lidar") / "a.h5", size=(48, 32), sensors=("lidar",))
    with h5py.File(path, "r+") as file:
        file["dynamic/lidar_depth"][:] = file["dynamic/lidar_depth"][:].clip(max=250)
    return path


def count_scanned_rows(lidar_path, **settings):
    source = RecordedDepthDataset(Recording(lidar_path))
    training_data = create_training_data(source, range(5), stride=2, task="depth", crops=[[16, 32]], **settings)
    sparse_depth_m = training_data[0, range(8)].inputs.sparse_depth  # [8, 1, 16, 32]
    return sparse_depth_m.any(dim=3).sum().item()


def test_training_uses_the_recorded_lidar(lidar_path):
    assert count_scanned_rows(lidar_path) == 8 * 16 // LIDAR_ROW_STRIDE


def test_sensor_replaces_the_recorded_lidar(lidar_path):
    assert count_scanned_rows(lidar_path, sensor="points:50%") > 8 * 16 // 2


def test_downsampling_keeps_every_scanned_row(lidar_path):
    sample = RecordedDepthDataset(Recording(lidar_path), max_width=24).read_sample(0)
    assert sample.sparse_depth_m.shape == (16, 24)
    assert np.count_nonzero(sample.sparse_depth_m.any(axis=1)) == 32 // LIDAR_ROW_STRIDE


@pytest.mark.slow
def test_recording_and_its_kitti_export_score_the_same(working_directory, lidar_path):
    run_command("carla-capture", "export", lidar_path, "--format", "kitti", "--out", "kitti")
    results = []
    for index, path in enumerate([lidar_path, "kitti"]):
        run_command("dynafill-eval", "--model", "nearest", "--data", path, "--out", index)
        results.append(json.loads(Path(f"{index}/metrics.json").read_text()))
    recorded, exported = results
    assert recorded["protocol"]["sensor"] == "its own"
    assert exported["protocol"]["frames"] == 5
    assert exported["methods"]["nearest"]["mae"] == pytest.approx(recorded["methods"]["nearest"]["mae"], abs=4)
