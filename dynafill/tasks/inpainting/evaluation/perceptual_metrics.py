"""The metrics that need a pretrained network: LPIPS, FID and FVD. Memory does not grow with the number of frames."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynafill.nn.pretrained import WeightsUnavailableError
from dynafill.nn.tensors import convert_to_tensor, get_default_device
from dynafill.tasks.inpainting.evaluation.frechet import (
    FeatureExtractor,
    FrechetDistance,
    load_fid_extractor,
    load_fvd_extractor,
    load_imagenet_fid_extractor,
)
from dynafill.tasks.inpainting.evaluation.lpips import LpipsDistance
from dynafill.tasks.inpainting.evaluation_names import STANDARD_PERCEPTUAL_METRICS, PerceptualMetric

FVD_CLIP_FRAMES = 16
MIN_FRECHET_SAMPLES = 2  # for a covariance

CONVENTIONS = {
    PerceptualMetric.LPIPS: (
        "Version 0.1 with the VGG-16 backbone, at the frames' size. It cannot be compared with AlexNet's."
    ),
    PerceptualMetric.FID: (
        "The 2,048 pooled features of TensorFlow's Inception of 2015, at 299×299 by TensorFlow 1's bilinear resize."
    ),
    PerceptualMetric.FID_IMAGENET: (
        "Not FID: the same distance on torchvision's Inception v3, resized bilinearly to 299×299."
    ),
    PerceptualMetric.FVD: (
        f"The 400 logits of the Kinetics I3D, on clips of {FVD_CLIP_FRAMES} frames that do not overlap, with or "
        "without traffic, resized bilinearly to 224×224."
    ),
}


class StreamKey(NamedTuple):
    """Identifies the images of one method under one protocol."""

    method: str
    prefix: str  # of the metric's key: "" or "pasted_"


class PerceptualResults(NamedTuple):
    """The contents of `PerceptualMetrics` after the last frame, each by metric name."""

    distances: dict[str, dict[StreamKey, float]]  # Fréchet distances
    conventions: dict[str, str]  # of the metrics that were measured
    missing: dict[str, str]  # why the others were not


class PerceptualMetrics:
    """Accumulates those of the `requested` metrics whose weights are available.

    If FID is requested but unavailable, `fid_imagenet` replaces it.
    """

    def __init__(self, requested: Collection[str]) -> None:
        self._missing: dict[str, str] = {
            metric.value: f"not asked for: add --metrics {metric}"
            for metric in STANDARD_PERCEPTUAL_METRICS
            if metric not in requested
        }
        self._device = get_default_device()
        self._clip: list[tuple[Tensor, dict[StreamKey, Tensor]]] = []
        self._frechet_distances: dict[PerceptualMetric, FrechetDistance[StreamKey]] = {}
        self._lpips: LpipsDistance | None = None
        if PerceptualMetric.LPIPS in requested:
            self._load_lpips()
        if PerceptualMetric.FID in requested:
            self._load_frechet_distance(PerceptualMetric.FID, load_fid_extractor)
        if PerceptualMetric.FVD in requested:
            self._load_frechet_distance(PerceptualMetric.FVD, load_fvd_extractor)
        is_fid_unavailable = PerceptualMetric.FID in requested and PerceptualMetric.FID in self._missing
        if is_fid_unavailable or PerceptualMetric.FID_IMAGENET in requested:
            self._load_frechet_distance(PerceptualMetric.FID_IMAGENET, load_imagenet_fid_extractor)

    def start_clip(self) -> None:
        """Discard the frames of the incomplete FVD clip, so that no such clip spans two sequences."""
        self._clip.clear()

    @torch.inference_mode()
    def add_frame(
        self, target_rgb: np.ndarray, images: dict[StreamKey, np.ndarray], is_scored: bool
    ) -> dict[StreamKey, float]:
        """Add the next frame's ground truth `target_rgb` and each stream's image in `images`, all uint8 [H, W, 3].

        FVD uses every frame, and the other metrics only those with `is_scored`. Returns the LPIPS of `images`, if any.
        """
        if self._lpips is None and not self._frechet_distances:
            return {}
        target = self._convert_image(target_rgb)
        predictions = {key: self._convert_image(image) for key, image in images.items()}
        for metric, frechet_distance in self._frechet_distances.items():
            if metric is PerceptualMetric.FVD:
                self._extend_clip(frechet_distance, target, predictions)
            elif is_scored:
                frechet_distance.add_samples(target, predictions)
        if self._lpips is None or not is_scored:
            return {}
        distances = self._lpips(torch.stack(list(predictions.values())), target[None])
        return dict(zip(predictions, distances.tolist()))

    def compute_results(self) -> PerceptualResults:
        """Return the Fréchet distances of the frames that were added, and the status of every metric."""
        results = PerceptualResults(distances={}, conventions={}, missing=dict(self._missing))
        if self._lpips is not None:
            results.conventions[PerceptualMetric.LPIPS.value] = CONVENTIONS[PerceptualMetric.LPIPS]
        for metric, frechet_distance in self._frechet_distances.items():
            sample_count = frechet_distance.sample_count
            if sample_count < MIN_FRECHET_SAMPLES:
                results.missing[metric.value] = "there are too few frames"
                continue
            results.distances[metric.value] = frechet_distance.compute_distances()
            results.conventions[metric.value] = (
                f"{CONVENTIONS[metric]} From {sample_count} samples; compare only at equal counts."
            )
        return results

    def _load_lpips(self) -> None:
        try:
            self._lpips = LpipsDistance().to(self._device)
        except WeightsUnavailableError as error:
            self._missing[PerceptualMetric.LPIPS.value] = str(error)

    def _load_frechet_distance(self, metric: PerceptualMetric, load_extractor: Callable[[], FeatureExtractor]) -> None:
        try:
            self._frechet_distances[metric] = FrechetDistance(load_extractor())
        except WeightsUnavailableError as error:
            self._missing[metric.value] = str(error)

    def _convert_image(self, rgb: np.ndarray) -> Tensor:
        return convert_to_tensor(rgb, self._device) / 255

    def _extend_clip(
        self, frechet_distance: FrechetDistance[StreamKey], target: Tensor, predictions: dict[StreamKey, Tensor]
    ) -> None:
        self._clip.append((target, predictions))
        if len(self._clip) < FVD_CLIP_FRAMES:
            return
        target_clip = torch.stack([frame for frame, _ in self._clip])
        predicted_clips = {key: torch.stack([frames[key] for _, frames in self._clip]) for key in predictions}
        frechet_distance.add_samples(target_clip, predicted_clips)
        self.start_clip()
