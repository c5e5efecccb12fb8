"""`dynafill.RecordingDataset`."""

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from dynafill import RecordingDataset
from dynafill.common.errors import DynaFillError
from tests.support.recordings import read_datasets
from tests.support.synthetic_recordings import VEHICLE_ID, write_straight_drive

SIZE = (24, 16)  # width and height


@pytest.fixture(scope="module")
def sensor_path(tmp_path_factory):
    """Sequences of 3 and 2 frames, with every optional dataset."""
    return write_straight_drive(tmp_path_factory.mktemp("sensors") / "a.h5", size=SIZE, sensors=("instances", "lidar"))


@pytest.fixture(scope="module")
def plain_path(sensor_path):
    return write_straight_drive(sensor_path.with_name("b.h5"), lengths=(1, 4), size=SIZE, seed=1)


def test_clips_stay_within_a_sequence(sensor_path, plain_path):
    dataset = RecordingDataset([sensor_path, str(plain_path)], clip_length=3)
    clips = [(sample["recording_index"].item(), sample["frame_index"].tolist()) for sample in dataset]
    assert clips == [(0, [0, 1, 2]), (1, [1, 2, 3]), (1, [2, 3, 4])]


def test_sample_holds_the_stored_values(sensor_path):
    stored = read_datasets(sensor_path)
    sample = RecordingDataset(sensor_path, clip_length=2)[-1]
    assert sample["static/rgb"].permute(0, 2, 3, 1).numpy() == pytest.approx(stored["static/rgb"][3:] / 255)
    for name in ("dynamic/depth", "static/semantics", "dynamic/tags", "static/lidar_depth"):
        np.testing.assert_array_equal(sample[name], stored[name][3:, None], strict=True)
    np.testing.assert_array_equal(sample["dynamic/lidar_points"], stored["dynamic/lidar_points"][3:])
    assert sample["mask"].sum() == 2 * 100
    assert sample["dynamic/instances"].dtype == torch.int64
    np.testing.assert_array_equal(sample["dynamic/instances"].numpy().view(np.uint64) == VEHICLE_ID, sample["mask"])
    assert sample["intrinsics"][:2, 2].tolist() == [11.5, 7.5]
    assert sample["dynamic/world_from_camera"][:, 1, 3].numpy() == pytest.approx(-stored["dynamic/pose"][3:, 1])


def test_datasets_of_only_some_recordings_are_left_out(sensor_path, plain_path, caplog):
    batch = default_collate(list(RecordingDataset([sensor_path, plain_path])))
    assert batch["dynamic/rgb"].shape == (10, 1, 3, 16, 24)
    assert "dynamic/instances" not in batch
    assert "dynamic/instances" in caplog.text


def test_flow_does_not_depend_on_the_names_or_the_clip_length(sensor_path):
    clip = RecordingDataset(sensor_path, clip_length=3, flow=True)[0]
    pair = RecordingDataset(sensor_path, names=["dynamic/rgb"], flow=True)[1]
    assert "static/depth" not in pair
    assert pair["static/flow"].any()
    assert torch.equal(pair["static/flow"][0], clip["static/flow"][1])


def test_last_frame_of_a_sequence_has_no_flow(sensor_path):
    sample = RecordingDataset(sensor_path, flow=True)[2]
    assert not sample["static/flow"].any()
    assert not sample["static/flow_valid"].any()


def test_flow_warps_the_next_image_onto_this_one(drive_path):
    dataset = RecordingDataset(drive_path, clip_length=2, flow=True)
    errors = {"valid": [], "shifted": [], "occluded": []}
    rows, columns = np.mgrid[:128, :128].astype(np.float32)
    for index in range(10, len(dataset), 25):
        sample = dataset[index]
        rgb, next_rgb = sample["static/rgb"].permute(0, 2, 3, 1).numpy()
        x, y = sample["static/flow"][0].numpy() + np.stack([columns, rows])
        is_valid = sample["static/flow_valid"][0, 0].numpy()
        is_inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) <= 127)
        error = np.abs(cv2.remap(next_rgb, x, y, cv2.INTER_LINEAR) - rgb)
        errors["valid"].append(error[is_valid])
        errors["occluded"].append(error[is_inside & ~is_valid])
        errors["shifted"].append(np.abs(cv2.remap(next_rgb, x + 0.5, y + 0.5, cv2.INTER_LINEAR) - rgb)[is_valid])

    valid, shifted, occluded = map(np.concatenate, errors.values())
    assert len(valid) > 8 * len(occluded)
    assert valid.mean() < 3 / 255
    assert shifted.mean() > 1.5 * valid.mean()
    assert occluded.mean() > 5 * valid.mean()


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(
    ("start_method", "worker_count"),
    [
        ("fork", 2),
        pytest.param("forkserver", 1, marks=pytest.mark.slow),
        pytest.param("spawn", 1, marks=pytest.mark.slow),
    ],
)
def test_workers_return_the_same_batches(sensor_path, monkeypatch, tmp_path, start_method, worker_count):
    monkeypatch.chdir(sensor_path.parent)
    dataset = RecordingDataset(sensor_path.name, flow=True)
    monkeypatch.chdir(tmp_path)
    expected_batches = list(DataLoader(dataset, batch_size=2))
    loader = DataLoader(dataset, batch_size=2, num_workers=worker_count, multiprocessing_context=start_method)
    torch.testing.assert_close(list(loader), expected_batches, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"clip_length": 0}, "positive integer"),
        ({"clip_length": 1.5}, "positive integer"),
        ({"clip_length": 4}, "at most 3"),
        ({"names": ["static/instances"]}, "got 'static/instances'"),
        ({"paths": []}, "at least one"),
    ],
)
def test_invalid_argument_is_rejected(sensor_path, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        RecordingDataset(**{"paths": sensor_path, **options})


def test_different_image_sizes_are_rejected(sensor_path, tmp_path):
    with pytest.raises(ValueError, match=r"\(16, 24\) in .* \(32, 32\) in"):
        RecordingDataset([sensor_path, write_straight_drive(tmp_path / "square.h5")])


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(DynaFillError, match="no such file"):
        RecordingDataset(tmp_path / "missing.h5")
