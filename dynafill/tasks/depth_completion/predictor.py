"""`Completer`, which completes single depth maps in NumPy."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor

from dynafill.common.allocator import raise_mmap_threshold
from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_samples import validate_depth_images
from dynafill.geometry.arguments import convert_intrinsics_argument
from dynafill.geometry.camera import build_default_intrinsics
from dynafill.image.arguments import convert_depth_argument, convert_rgb_argument
from dynafill.image.depth import sanitize_depth
from dynafill.image.resize import compute_working_size, downsample_sparse_depth, resize_image
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import convert_to_padded_batch, convert_to_tensor
from dynafill.runs.run_directory import find_model_directory
from dynafill.runs.weights import load_network
from dynafill.tasks.depth_completion.adaptation import adapt_network
from dynafill.tasks.depth_completion.adaptation_batches import AdaptationFrame
from dynafill.tasks.depth_completion.confidence import CompletedDepth, compute_confidence
from dynafill.tasks.depth_completion.dino_descriptors import DinoDescriber
from dynafill.tasks.depth_completion.models.anchors import AnchorsBackbone
from dynafill.tasks.depth_completion.models.base import DepthCompletionModel
from dynafill.tasks.depth_completion.registry import TASK

# A sensor-independent model processes at most this many pixels per measurement, within the two limits.
PIXELS_PER_MEASUREMENT = 150
MIN_WORKING_PIXEL_COUNT = 2**16
MAX_WORKING_PIXEL_COUNT = 2**20
OUTLIER_THRESHOLD = 0.1  # A measurement that such a model changes by this fraction or more is replaced.


class DepthPrediction(NamedTuple):
    """The output of a network, without its padding."""

    depth_m: np.ndarray  # [H, W]
    uncertainty_m: np.ndarray | None  # [H, W]: the expected absolute error, if the model has the part `uncertainty`


class Completer:
    """Completes sparse depth with `network`, which must be in eval mode.

    With `use_dino`, `anchors` also compares pixels by the features of DINOv2-small, which is downloaded if necessary.

    Attributes:
        last_estimate: The network's output for the last frame, at the padded size that it processed.
    """

    def __init__(self, network: DepthCompletionModel, *, use_dino: bool = False) -> None:
        if use_dino and not isinstance(network.backbone, AnchorsBackbone):
            raise DynaFillError(f"only {TASK.default_model} and its runs can use DINOv2: omit --dino or use_dino")
        raise_mmap_threshold()
        self.network = network
        self.device = next(network.parameters()).device
        self._describer = DinoDescriber(self.device) if use_dino else None
        self.last_estimate: DepthEstimate | None = None

    @classmethod
    def load(cls, run: str | Path = TASK.default_model, *, use_dino: bool = False) -> Self:
        """Load `run`, an included model's name or a run directory, with `use_dino`, onto the GPU if there is one."""
        return cls(load_network(find_model_directory(run), TASK, DepthCompletionModel), use_dino=use_dino)

    def complete(
        self,
        depth: np.ndarray,
        rgb: np.ndarray | None = None,
        intrinsics: np.ndarray | None = None,
        *,
        extrapolate: bool = False,
    ) -> np.ndarray:
        """Return dense float32 depth [H, W] in meters, with 0 in large gaps between the measurements, such as the sky.

        Args:
            depth: Sparse floats [H, W] in meters. 0, a negative value, NaN or infinity means no measurement.
            rgb: The uint8 image [H, W, 3], which some models do not need.
            intrinsics: The camera matrix [3, 3]. The default has a field of view of 90°.
            extrapolate: Whether the large gaps get a depth too, as benchmarks require.
        """
        if extrapolate:
            return self._predict_depth(*self._prepare_frame(depth, rgb), intrinsics).depth_m
        return self.complete_with_confidence(depth, rgb, intrinsics).depth

    def complete_with_confidence(
        self,
        depth: np.ndarray,
        rgb: np.ndarray | None = None,
        intrinsics: np.ndarray | None = None,
        *,
        extrapolate: bool = False,
    ) -> CompletedDepth:
        """Return the result of `complete` for `depth`, `rgb`, `intrinsics` and `extrapolate`, with its confidence."""
        sparse_depth_m, input_rgb = self._prepare_frame(depth, rgb)
        depth_m, uncertainty_m = self._predict_depth(sparse_depth_m, input_rgb, intrinsics)
        result = CompletedDepth(depth_m, compute_confidence(sparse_depth_m, depth_m, uncertainty_m))
        return result if extrapolate else result.remove_unsupported_depth()

    def adapt(self, frames: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> None:
        """Fine-tune the network on the measurements of a few `frames`, each a `(depth, rgb)` as for `complete`.

        The weights stay unchanged unless that lowers the error at held-out measurements.
        """
        if not self.network.is_sensor_independent:
            raise DynaFillError(
                f"adaptation needs a sensor-independent model such as {TASK.default_model}, "
                "got one that is trained for a single sensor"
            )
        adapt_network(self.network, [self._prepare_adaptation_frame(depth, rgb) for depth, rgb in frames])

    def _prepare_frame(self, depth: np.ndarray, rgb: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Validate a frame, and return float32 `depth` with 0 for no measurement, and `rgb` or else a black image."""
        sparse_depth_m = sanitize_depth(convert_depth_argument(depth))
        rgb = None if rgb is None else convert_rgb_argument(rgb)
        validate_depth_images("", rgb, sparse_depth_m, error_type=ValueError)
        if rgb is None and self.network.needs_rgb:
            raise DynaFillError(f"this model needs a color image, got none; {TASK.default_model} works without one")
        if rgb is None and self._describer is not None:
            raise DynaFillError("DINOv2 needs a color image, got none: omit --dino or use_dino")
        return sparse_depth_m, np.zeros((*sparse_depth_m.shape, 3), np.uint8) if rgb is None else rgb

    @torch.inference_mode()
    def _prepare_adaptation_frame(self, depth: np.ndarray, rgb: np.ndarray | None) -> AdaptationFrame:
        sparse_depth_m, working_rgb = _downsample_frame(*self._prepare_frame(depth, rgb))
        if self._describer is None:
            return AdaptationFrame(sparse_depth_m, working_rgb, np.empty((*sparse_depth_m.shape, 0)))
        descriptors = self._describer.describe_pixels(convert_to_tensor(working_rgb, self.device)[None] / 255)
        return AdaptationFrame(sparse_depth_m, working_rgb, descriptors[0].movedim(0, 2).half().cpu().numpy())

    def _predict_depth(
        self, sparse_depth_m: np.ndarray, rgb: np.ndarray, intrinsics: np.ndarray | None
    ) -> DepthPrediction:
        size = sparse_depth_m.shape
        intrinsics = convert_intrinsics_argument(intrinsics)
        if intrinsics is None:
            intrinsics = build_default_intrinsics(size)
        if not self.network.is_sensor_independent:  # It was trained for one sensor at one resolution.
            return self._run_network(sparse_depth_m, rgb, intrinsics)

        working_depth_m, uncertainty_m = self._run_network(*_downsample_frame(sparse_depth_m, rgb), intrinsics)
        depth_m = resize_image(working_depth_m, size, cv2.INTER_LINEAR)
        if uncertainty_m is not None:
            uncertainty_m = resize_image(uncertainty_m, size, cv2.INTER_LINEAR)
        if working_depth_m.shape == size:
            is_kept = abs(depth_m - sparse_depth_m) < OUTLIER_THRESHOLD * sparse_depth_m
        else:  # An upsampled estimate is too coarse to identify outliers.
            is_kept = sparse_depth_m > 0
        return DepthPrediction(np.where(is_kept, sparse_depth_m, depth_m), uncertainty_m)

    @torch.inference_mode()
    def _run_network(self, sparse_depth_m: np.ndarray, rgb: np.ndarray, intrinsics: np.ndarray) -> DepthPrediction:
        height, width = sparse_depth_m.shape
        stride = self.network.stride
        inputs = SparseDepthInput(
            rgb=convert_to_padded_batch(rgb, stride, self.device) / 255,
            sparse_depth=convert_to_padded_batch(sparse_depth_m, stride, self.device, mode="constant"),
            K=convert_to_tensor(intrinsics, self.device),  # [1, 3, 3]
        )
        if self._describer is not None:
            inputs = inputs._replace(descriptors=self._describer.describe_pixels(inputs.rgb))
        estimate = self.network(inputs)
        self.last_estimate = estimate

        def remove_padding(image: Tensor) -> np.ndarray:
            return image[0, 0, :height, :width].cpu().numpy()

        uncertainty_m = None if estimate.uncertainty is None else remove_padding(estimate.uncertainty)
        return DepthPrediction(remove_padding(estimate.depth), uncertainty_m)


def _downsample_frame(sparse_depth_m: np.ndarray, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reduce `sparse_depth_m` and `rgb` to the size at which a sensor-independent model processes them."""
    pixel_count = PIXELS_PER_MEASUREMENT * np.count_nonzero(sparse_depth_m)
    max_pixel_count = int(np.clip(pixel_count, MIN_WORKING_PIXEL_COUNT, MAX_WORKING_PIXEL_COUNT))
    size = compute_working_size(sparse_depth_m.shape, max_pixel_count)
    return downsample_sparse_depth(sparse_depth_m, size), resize_image(rgb, size)
