"""Evaluates the frames that another tool has written."""

import logging
import math
from pathlib import Path

import numpy as np

from dynafill.common.errors import DynaFillError
from dynafill.datasets.frame_sequence import KITTI_DEPTH_SCALE
from dynafill.datasets.paired_frames import PairedDataset, PairedFrame
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.io.depth_images import read_depth_image
from dynafill.io.file_listing import parse_numbers
from dynafill.io.file_matching import match_files_to_frame_indices
from dynafill.io.images import RgbImageReader
from dynafill.tasks.inpainting.evaluation.methods import InpaintingMethod, MethodPrediction

logger = logging.getLogger(__name__)

COMPARED_IMAGE_COUNT = 8
MAX_ERROR_RATIO = 0.8  # A numbering is evident if its error is below this fraction of the other's.


class StoredPredictionsMethod(InpaintingMethod):
    """Reads the predictions for the `frame_indices` of `dataset` from `directory`.

    The directory holds either the color images, or `rgb/` and an optional `depth/` with 16-bit images in KITTI's scale.
    """

    is_timed = False

    def __init__(self, directory: Path, dataset: PairedDataset, frame_indices: list[int]) -> None:
        self._dataset = dataset
        rgb_directory = directory / "rgb" if (directory / "rgb").is_dir() else directory
        paths_by_number = match_files_to_frame_indices(rgb_directory, [], len(dataset))
        self._rgb_reader = RgbImageReader(list(paths_by_number.values()), allow_16_bit_gray=False)
        first_number = self._find_first_number(rgb_directory, paths_by_number)
        self._rgb_paths = self._match_files(rgb_directory, frame_indices, first_number)
        self._depth_paths: dict[int, Path] = {}
        if (directory / "depth").is_dir():
            depth_numbers = match_files_to_frame_indices(directory / "depth", [], len(dataset))
            if 0 in depth_numbers:
                first_number = 0
            elif len(paths_by_number) == len(dataset):  # The depth counts like the names of the color images.
                first_number = int(parse_numbers(paths_by_number[0].stem)[-1] == 1)
            self._depth_paths = self._match_files(directory / "depth", frame_indices, first_number)

    def predict_frame(self, frame: PairedFrame) -> MethodPrediction:
        """Read the stored prediction for `frame`."""
        rgb = self._read_rgb(self._rgb_paths[frame.frame_index])
        if not self._depth_paths:
            return MethodPrediction(rgb, None)
        return MethodPrediction(rgb, self._read_depth(self._depth_paths[frame.frame_index]))

    def _match_files(self, directory: Path, frame_indices: list[int], first_number: int) -> dict[int, Path]:
        numbers = [index + first_number for index in frame_indices]
        paths_by_number = match_files_to_frame_indices(directory, numbers, len(self._dataset))
        return {index: paths_by_number[index + first_number] for index in frame_indices}

    def _find_first_number(self, directory: Path, paths_by_number: dict[int, Path]) -> int:
        """Return whether the images of `directory` count from 0 or from 1. `paths_by_number` lists them."""
        numbers = [number for number in sorted(paths_by_number) if number < len(self._dataset)]
        if 0 in paths_by_number or not numbers:
            return 0

        # An inpainted image resembles its own input outside the mask more than the adjacent frame does.
        errors = np.zeros(2)  # by first number
        for number in numbers[:: math.ceil(len(numbers) / COMPARED_IMAGE_COUNT)]:
            rgb = self._read_rgb(paths_by_number[number])
            frames = [self._dataset[number], self._dataset[number - 1]]
            is_static = ~(frames[0].mask | frames[1].mask)
            errors += [np.abs(rgb[is_static].astype(int) - frame.rgb[is_static]).sum() for frame in frames]
        if errors.min() < MAX_ERROR_RATIO * errors.max():
            first_number = int(errors.argmin())
            logger.info("The images in %s match the recording if they count from %d.", directory, first_number)
            return first_number
        raise DynaFillError(
            f"{directory} is incomplete, and its images do not show whether they count from 0 or from 1: "
            f"number them from 0 and include 000000.png, or give --predictions all {len(self._dataset)} frames"
        )

    def _read_rgb(self, path: Path) -> np.ndarray:
        return self._resize_to_dataset(self._rgb_reader.read_image(path), path)

    def _read_depth(self, path: Path) -> np.ndarray:
        stored = read_depth_image(path)
        if not np.issubdtype(stored.dtype, np.integer):
            raise DynaFillError(
                f"{path} must hold 16-bit depth at {KITTI_DEPTH_SCALE:g} units per meter, got {stored.dtype}"
            )
        depth_m = self._resize_to_dataset(stored.astype(np.uint16), path) / np.float32(KITTI_DEPTH_SCALE)
        return np.where(depth_m > 0, depth_m, SKY_DEPTH_M)  # 0 marks a depth beyond the range of 16 bits.

    def _resize_to_dataset(self, image: np.ndarray, path: Path) -> np.ndarray:
        """Downsample `image`, which must have the size of the recording or that of the evaluation."""
        height, width = image.shape[:2]
        if (height, width) not in (self._dataset.size, self._dataset.recording.size):
            expected_height, expected_width = self._dataset.size
            raise DynaFillError(
                f"{path} is {width}×{height}, but the frames are {expected_width}×{expected_height}: "
                "set --size to match"
            )
        return self._dataset.downsample_image(image)
