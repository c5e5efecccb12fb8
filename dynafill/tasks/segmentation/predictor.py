"""`Segmenter`, which segments images given as NumPy arrays."""

import pkgutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch

from dynafill.common.allocator import raise_mmap_threshold
from dynafill.image.arguments import convert_rgb_argument
from dynafill.nn.tensors import get_default_device
from dynafill.recording.labels import compute_dynamic_mask
from dynafill.runs.run_directory import find_model_directory
from dynafill.runs.weights import load_network, read_model_metadata
from dynafill.tasks.segmentation.models.base import SegmentationModel
from dynafill.tasks.segmentation.object_classes import add_class_names, parse_class_names
from dynafill.tasks.segmentation.registry import DEFAULT_SEGMENTER, PRETRAINED_SEGMENTERS, TASK
from dynafill.tasks.segmentation.semantic_predictor import SemanticPredictor


class ClassPredictor(Protocol):
    """The networks of a `Segmenter`."""

    def predict_classes(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the class ids [H, W] uint8 of each of `images` [H, W, 3] uint8."""


class Segmenter:
    """Applies `predictor` to images of any size. Create one with `load`."""

    def __init__(self, predictor: ClassPredictor) -> None:
        raise_mmap_threshold()
        self.predictor = predictor

    @classmethod
    def load(cls, run: str | Path = DEFAULT_SEGMENTER, *, classes: Iterable[str] | None = None) -> Self:
        """Load a segmenter, on the GPU if there is one.

        Args:
            run: "sam" for DETR with SAM 2.1, "dino" for the included model, "fcn" for torchvision's, or a run
                directory for its best weights.
            classes: For "sam", the names of the COCO classes to mask instead of people and vehicles.
        """
        if classes is not None:
            run = add_class_names(run, classes)
        class_names = parse_class_names(run)
        if class_names is not None:
            from dynafill.tasks.segmentation.instance_predictor import InstancePredictor  # It imports torchvision.

            return cls(InstancePredictor(class_names))
        if isinstance(run, str) and run in PRETRAINED_SEGMENTERS and not Path(run).exists():
            spec = PRETRAINED_SEGMENTERS[run]
            network_class = pkgutil.resolve_name(spec.network)
            return cls(SemanticPredictor(network_class().to(get_default_device()), spec.max_pixel_count))
        run_directory = find_model_directory(run)
        network = load_network(run_directory, TASK, SegmentationModel)
        return cls(SemanticPredictor(network, read_model_metadata(run_directory).pixel_count))

    @torch.inference_mode()
    def predict_classes(self, rgb: np.ndarray) -> np.ndarray:
        """Return the class ids [H, W] uint8 of the image `rgb` [H, W, 3] uint8."""
        return self.predictor.predict_classes([convert_rgb_argument(rgb)])[0]

    def mask(self, rgb: np.ndarray) -> np.ndarray:
        """Return the bool mask [H, W] of the objects to remove from the image `rgb` [H, W, 3] uint8."""
        return self.predict_masks([rgb])[0]

    @torch.inference_mode()
    def predict_masks(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the result of `mask` for each of `images`. "sam" processes them as one batch."""
        class_images = self.predictor.predict_classes([convert_rgb_argument(rgb) for rgb in images])
        return [compute_dynamic_mask(classes) for classes in class_images]
