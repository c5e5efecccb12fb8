"""The frames of a database or of a set of queries."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.common.progress import create_progress_bar
from dynafill.datasets.frame_sequence import FrameSequence, InputFrame
from dynafill.tasks.localization.removal_names import BuiltinRemoval

FINGERPRINT_LENGTH = 16  # hexadecimal digits of SHA-256


@dataclass(frozen=True)
class FrameSource:
    """An input, of which every `step`-th frame is selected."""

    path: Path
    sequence: FrameSequence
    segmenter_name: str | None  # predicts the masks; None if `sequence` has masks
    step: int = 1

    @property
    def labels(self) -> list[str]:
        """The file name of each selected frame, or else its index in the input."""
        labels = list(self.sequence.file_names) or [str(index) for index in range(len(self.sequence))]
        return labels[:: self.step]

    @property
    def poses(self) -> np.ndarray:
        """`world_from_camera` [N, 4, 4] of the selected frames, with NaN where it is unknown."""
        return stack_poses(self.sequence.poses or [None] * len(self.sequence))[:: self.step]

    def compute_fingerprint(self) -> str:
        """Return a hash that changes with the input's files, its poses and the options that describe it.

        Indexes store it, so any change to this computation makes them stale.
        """
        sequence = self.sequence
        file_states = []
        for path in sequence.source_paths:
            status = path.stat()
            file_states.append((path.name, status.st_size, status.st_mtime_ns))
        intrinsics = None if sequence.intrinsics is None else sequence.intrinsics.tolist()
        options = (self.step, sequence.depth_scale, sequence.mask_classes, intrinsics)
        digest = hashlib.sha256(repr((file_states, options)).encode() + self.poses.tobytes())
        if sequence.has_inverted_masks:
            digest.update(b"inverted masks")
        if sequence.stated_bit_depth is not None:
            digest.update(f"{sequence.stated_bit_depth} bits".encode())
        return digest.hexdigest()[:FINGERPRINT_LENGTH]

    def validate_removals(self, removals: Sequence[str]) -> None:
        """Raise `DynaFillError` if one of `removals` needs ground truth that the input lacks."""
        if BuiltinRemoval.STATIC in removals and self.sequence.static_scene is None:
            raise DynaFillError(f"only a recording has static frames, and {self.path} is not a recording")

    def iterate_all_frames(self, description: str) -> Iterator[InputFrame]:
        """Yield every frame, selected or not, under a progress bar with `description`."""
        yield from create_progress_bar(self.sequence, description, leave=False)


def stack_poses(poses: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return `poses` ([4, 4] or None each) as one array [N, 4, 4], with NaN for None."""
    return np.array([np.full((4, 4), np.nan) if pose is None else pose for pose in poses])


def is_pose_known(poses: np.ndarray) -> np.ndarray:
    """Return which of `poses` [..., 4, 4] are finite, as booleans [...]."""
    return np.isfinite(poses).all(axis=(-2, -1))
