"""Describes pixels by DINOv2's features, which are similar within one object. `anchors` needs no training for them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.nn.dino_encoder import DinoEncoder
from dynafill.nn.pretrained import DINO_PATCH_SIZE, DINO_V2
from dynafill.nn.quantized_linear import prefers_int8

BLOCK_COUNT = 11
PATCH_COUNT = 970
DESCRIPTOR_CHANNELS = 16
DESCRIPTOR_LENGTH = 1.5  # It sets their weight against the embedding that `anchors` learned.


class DinoDescriber:
    """Computes descriptors on `device`. Creating it downloads DINOv2-small if necessary."""

    def __init__(self, device: torch.device) -> None:
        with DINO_V2.open_tensors() as (_, tensors):
            encoder = DinoEncoder(tensors, BLOCK_COUNT, prefers_int8(device))
        self._encoder = encoder.to(device)

    def describe_pixels(self, rgb: Tensor) -> Tensor:
        """Return the descriptors [1, C, H, W] of `rgb` [1, 3, H, W] in [0, 1]: the main axes of its patch features."""
        height, width = rgb.shape[-2:]
        patches_per_pixel = (PATCH_COUNT / (height * width)) ** 0.5
        input_size = [DINO_PATCH_SIZE * max(1, round(side * patches_per_pixel)) for side in (height, width)]
        features = self._encoder(F.interpolate(rgb, input_size, mode="bilinear", antialias=True)[0])  # [h, w, 384]

        features = features - features.mean((0, 1))
        _, axes = torch.linalg.eigh(features.flatten(0, 1).T.cov())  # in ascending order of variance
        descriptors = DESCRIPTOR_LENGTH * F.normalize(features @ axes[:, -DESCRIPTOR_CHANNELS:], dim=2)
        return F.interpolate(descriptors.movedim(2, 0)[None].contiguous(), (height, width), mode="bilinear")
