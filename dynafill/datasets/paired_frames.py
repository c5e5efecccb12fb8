"""The frame pairs of a recording, with and without dynamic objects, as the models receive them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from dynafill.geometry.camera import scale_intrinsics
from dynafill.image.resize import resize_image
from dynafill.recording import Recording
from dynafill.recording.labels import compute_dynamic_mask
from dynafill.recording.poses import world_from_camera

CHANGE_THRESHOLD = 6 / 255  # In shadows and reflections, the colors of the two worlds differ by more than this.
SHORT_CLIP_LENGTH = 32  # frames, which make two clips of the FVD metric


class PairedFrame(NamedTuple):
    """A frame with dynamic objects, and the same view without them as its target."""

    frame_index: int
    rgb: np.ndarray  # [H, W, 3] uint8
    classes: np.ndarray  # [H, W] uint8
    mask: np.ndarray  # [H, W] bool; True on dynamic objects
    depth_m: np.ndarray  # [H, W]
    target_rgb: np.ndarray  # [H, W, 3] uint8
    target_depth_m: np.ndarray  # [H, W]
    world_from_camera: np.ndarray  # [4, 4]


class PairedDataset:
    """The pairs of `recording` by frame index, downsampled to `max_width` pixels if they are wider.

    Attributes:
        size: The height and width of the images.
        intrinsics: The camera matrix [3, 3] at that size.
        is_unpaired: Whether the targets are a model's predictions, made for fine-tuning, instead of ground truth.
    """

    def __init__(self, recording: Recording, max_width: int | None = None) -> None:
        full_height, full_width = recording.size
        width = min(max_width or full_width, full_width)
        self.recording = recording
        self.size = (full_height * width // full_width, width)
        self.intrinsics = scale_intrinsics(recording.intrinsics, recording.size, self.size)
        self.is_unpaired = recording.is_unpaired
        self._poses = world_from_camera(recording["dynamic/pose"][:])

    def __len__(self) -> int:
        return len(self._poses)

    def __getitem__(self, frame_index: int) -> PairedFrame:
        classes = self.read_image("dynamic/semantics", frame_index)
        return PairedFrame(
            frame_index=frame_index,
            rgb=self.read_image("dynamic/rgb", frame_index),
            classes=classes,
            mask=compute_dynamic_mask(classes),
            depth_m=self.read_image("dynamic/depth", frame_index),
            target_rgb=self.read_image("static/rgb", frame_index),
            target_depth_m=self.read_image("static/depth", frame_index),
            world_from_camera=self.get_pose(frame_index),
        )

    def get_pose(self, frame_index: int) -> np.ndarray:
        """Return `world_from_camera` [4, 4] at `frame_index`."""
        return self._poses[frame_index]

    def read_mask(self, frame_index: int) -> np.ndarray:
        """Return the bool mask [H, W] of the dynamic objects at `frame_index`."""
        return compute_dynamic_mask(self.read_image("dynamic/semantics", frame_index))

    def read_image(self, name: str, frame_index: int) -> np.ndarray:
        """Return the image at `frame_index` of the recording's dataset `name`, downsampled to `size`."""
        return self.downsample_image(self.recording.read(name, frame_index))

    def downsample_image(self, image: np.ndarray) -> np.ndarray:
        """Resize `image` to `size`. Colors are averaged; depths and classes, whose averages are invalid, are not."""
        is_color = image.ndim == 3
        return resize_image(image, self.size, cv2.INTER_AREA if is_color else cv2.INTER_NEAREST_EXACT)


class Clip(NamedTuple):
    """Frames of one sequence of a dataset, in temporal order."""

    dataset: PairedDataset
    frame_indices: range


def split_clips(clips: list[Clip], max_length: int) -> list[Clip]:
    """Split each of `clips` into consecutive clips of at most `max_length` frames."""
    return [
        Clip(dataset, frame_indices[start : start + max_length])
        for dataset, frame_indices in clips
        for start in range(0, len(frame_indices), max_length)
    ]


def sample_clips_evenly(clips: list[Clip], frame_count: int) -> list[Clip]:
    """Return short clips with about `frame_count` frames in total, evenly spaced over `clips`.

    If `clips` have at most `frame_count` frames, they are returned unchanged.
    """
    if frame_count >= sum(len(clip.frame_indices) for clip in clips):
        return clips
    short_clips = split_clips(clips, SHORT_CLIP_LENGTH)
    clip_count = min(len(short_clips), math.ceil(frame_count / SHORT_CLIP_LENGTH))
    selected_clips = [short_clips[int((index + 0.5) * len(short_clips) / clip_count)] for index in range(clip_count)]
    return [Clip(dataset, frame_indices[:frame_count]) for dataset, frame_indices in selected_clips]
