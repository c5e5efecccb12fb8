"""Reads and checks recordings without the product's own reader."""

import h5py
import numpy as np

DRIVE_OPTIONS = ("--sim", "builtin", "--town", "random:3", "--size", 128)
DYNAMIC_CLASS_IDS = (4, 10)  # pedestrian, vehicle
FRAME_INTERVAL_S = 0.1


def read_datasets(path):
    """Return every dataset of the HDF5 file at `path` by name, as plain h5py reads it."""
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][:] for name in names if isinstance(file[name], h5py.Dataset)}


def assert_valid_recording(path):
    """Check a townsim recording against tighter bounds than capture's own, and return its datasets."""
    datasets = read_datasets(path)
    poses = datasets["dynamic/pose"]
    position_errors_m = np.abs(poses - datasets["static/pose"])[:, :3].sum(axis=1)
    assert position_errors_m.max() <= 0.005
    assert not np.isin(datasets["static/semantics"], DYNAMIC_CLASS_IDS).any()

    mask = np.isin(datasets["dynamic/semantics"], DYNAMIC_CLASS_IDS)
    depth_differs = ~np.isclose(datasets["dynamic/depth"], datasets["static/depth"], rtol=0.01) & ~mask
    assert depth_differs.mean(axis=(1, 2)).max() < 0.02

    is_same_sequence = np.diff(datasets["sequence"]) == 0
    step_lengths_m = np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1)
    assert np.allclose(np.diff(datasets["time"])[is_same_sequence], FRAME_INTERVAL_S)
    assert step_lengths_m[is_same_sequence].max() < 1.1

    pass_indices = datasets["sequences/pass_index"][datasets["sequence"]]
    frame_keys = np.column_stack([poses, datasets["time"], pass_indices])
    assert len(np.unique(frame_keys, axis=0)) == len(frame_keys)
    return datasets
