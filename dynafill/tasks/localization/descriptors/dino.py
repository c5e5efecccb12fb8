"""VLAD of the patch tokens of DINOv2, which are also the local features for re-ranking."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.image.resize import resize_image
from dynafill.nn.dino_encoder import DinoEncoder, list_parameter_keys
from dynafill.nn.pretrained import DINO_PATCH_SIZE, DINO_V2
from dynafill.nn.quantized_linear import prefers_int8
from dynafill.nn.tensors import autocast_to_bfloat16, convert_to_tensor, get_default_device
from dynafill.tasks.localization.descriptors.base import DescriptorInput, ImageDescription
from dynafill.tasks.localization.descriptors.local_features import encode_local_features, fit_projection
from dynafill.tasks.localization.descriptors.pretrained_features import compute_weights_fingerprint, find_unmasked_cells
from dynafill.tasks.localization.descriptors.vlad import QUANTIZATION_SCALE, VladConfig, VladDescriptor

BLOCK_COUNT = 8  # After re-ranking, 9 and 10 blocks were no more accurate.
PREVIOUS_BLOCK_COUNT = 10  # of an index without local features
INPUT_PIXEL_COUNT = 224 * 224
PATCHES_PER_SIDE_RANGE = (2, 64)
VLAD_CONFIG = VladConfig(
    word_count=64,
    max_sample_count=32_768,
    max_sampled_image_count=128,
    dimension_count=512,
    whitening_regularization=3.0,
)

# The keys of `learned_parameters`, which are dataset names in an index.
PATCH_MEAN_KEY = "patch_mean"
PATCH_AXES_KEY = "patch_axes"


class DinoPatchExtractor:
    """Computes a feature for each patch after `block_count` blocks. `allow_int8` quantizes them if that is faster."""

    def __init__(self, block_count: int, allow_int8: bool) -> None:
        self._device = get_default_device()
        is_quantized = allow_int8 and prefers_int8(self._device)
        with DINO_V2.open_tensors() as (_, tensors):
            self.weights_fingerprint = compute_weights_fingerprint(tensors[key] for key in list_parameter_keys())
            encoder = DinoEncoder(tensors, block_count, is_quantized)
        self._encoder = encoder.to(self._device)

    def extract_features(self, image: DescriptorInput) -> Iterator[Tensor]:
        """Yield the unit-length features [n, 384] of the patches of `image` that are not on its mask."""
        is_unmasked = _find_unmasked_patches(image)
        row_count, column_count = is_unmasked.shape
        rgb = resize_image(image.rgb, (row_count * DINO_PATCH_SIZE, column_count * DINO_PATCH_SIZE))
        with torch.inference_mode(), autocast_to_bfloat16(self._device):
            tokens = self._encoder(convert_to_tensor(rgb, self._device) / 255)  # [rows, columns, 384]
        yield F.normalize(tokens.float().cpu()[is_unmasked])


class DinoDescriptor(VladDescriptor):
    """The descriptor `dino`. Creating it downloads DINOv2-small if necessary."""

    max_relative_drift = 0.9  # int8 assigns some patches to other words than float32 does, which has caused 0.6.

    def __init__(self) -> None:
        super().__init__(DinoPatchExtractor(BLOCK_COUNT, allow_int8=True), VLAD_CONFIG)

    def describe_image(self, image: DescriptorInput) -> ImageDescription:
        """Return the description of `image`. For an index without local features, it is computed as that was."""
        if PATCH_AXES_KEY in self.learned_parameters:
            return super().describe_image(image)
        return self._apply_whitening(
            super()._aggregate_features(image, self._previous_extractor.extract_features(image))
        )

    @cached_property
    def _previous_extractor(self) -> DinoPatchExtractor:
        return DinoPatchExtractor(PREVIOUS_BLOCK_COUNT, allow_int8=False)

    def _fit_features(self, samples: np.ndarray) -> dict[str, Tensor]:
        mean, axes = fit_projection(torch.from_numpy(samples) / QUANTIZATION_SCALE)
        return super()._fit_features(samples) | {PATCH_MEAN_KEY: mean, PATCH_AXES_KEY: axes}

    def _aggregate_features(self, image: DescriptorInput, chunks: Iterable[Tensor]) -> ImageDescription:
        (features,) = chunks
        positions = _find_unmasked_patches(image).nonzero()  # [n, 2]
        mean = self.learned_parameters[PATCH_MEAN_KEY]
        local_features = encode_local_features(positions, features, mean, self.learned_parameters[PATCH_AXES_KEY])
        return super()._aggregate_features(image, [features])._replace(local_features=local_features)


def _find_unmasked_patches(image: DescriptorInput) -> Tensor:
    """Return booleans [rows, columns] for a grid of patches with the area `INPUT_PIXEL_COUNT` and `image`'s shape."""
    height, width = image.rgb.shape[:2]
    patches_per_pixel = (INPUT_PIXEL_COUNT / (height * width)) ** 0.5 / DINO_PATCH_SIZE
    grid_size = tuple(
        int(np.clip(round(side * patches_per_pixel), *PATCHES_PER_SIDE_RANGE)) for side in (height, width)
    )
    if image.mask is None:
        return torch.ones(grid_size, dtype=torch.bool)
    return find_unmasked_cells(image.mask, grid_size)
