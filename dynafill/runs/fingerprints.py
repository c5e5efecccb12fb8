"""Hashes that identify datasets, their frames and files, whatever their paths."""

import hashlib
from pathlib import Path

from dynafill.datasets.depth_dataset import DepthDataset
from dynafill.recording import Recording

FINGERPRINT_LENGTH = 16  # hexadecimal digits of a SHA-256 hash

type SourceDataset = Recording | DepthDataset


def compute_fingerprint(contents: bytes) -> str:
    """Return the abbreviated hash of `contents`."""
    return hashlib.sha256(contents).hexdigest()[:FINGERPRINT_LENGTH]


def compute_path_fingerprint(path: Path) -> str:
    """Hash the resolved `path`, so that a report identifies it without disclosing it."""
    return compute_fingerprint(bytes(path.resolve()))


def compute_dataset_fingerprint(dataset: SourceDataset, frame_indices: range) -> str:
    """Hash `dataset`. Of a recording, only the consecutive `frame_indices` count."""
    if isinstance(dataset, DepthDataset):
        return compute_fingerprint(dataset.fingerprint_bytes)
    poses = dataset["dynamic/pose"][frame_indices.start : frame_indices.stop]
    return compute_fingerprint(poses.tobytes() + dataset.read("dynamic/rgb", frame_indices.start).tobytes())


def compute_frame_fingerprint(dataset: SourceDataset, frame_index: int) -> str:
    """Hash the frame at `frame_index` of `dataset`, without its pose, which an export and an import may round."""
    if isinstance(dataset, Recording):
        return compute_fingerprint(dataset.read("dynamic/rgb", frame_index).tobytes())
    sample = dataset.read_sample(frame_index)
    return compute_fingerprint(sample.rgb.tobytes() + sample.target_depth_m.tobytes())
