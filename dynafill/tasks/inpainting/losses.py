"""The feature losses that several inpainting models use (the paper's Eq. 5 and 6). Each norm is a mean."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.nn.pretrained import ImageNetNormalization, load_vgg_layers
from dynafill.nn.tensors import concatenate_channels

VGG_BLOCK_ENDS = (9, 16, 23)  # the number of layers up to relu2_2, relu3_3 and relu4_3


class VggFeatureExtractor(nn.Module):
    """The frozen VGG-16 whose features the perceptual and style losses compare."""

    def __init__(self) -> None:
        super().__init__()
        layers = load_vgg_layers()
        self.normalization = ImageNetNormalization()
        self.blocks = nn.ModuleList(layers[start:end] for start, end in pairwise((0, *VGG_BLOCK_ENDS)))

    def forward(self, rgb: Tensor) -> list[Tensor]:
        """Return the activations of relu2_2, relu3_3 and relu4_3 for `rgb` [B, 3, H, W] in [0, 1]."""
        activations = concatenate_channels(self.normalization(rgb))
        features = []
        for block in self.blocks:
            activations = block(activations)
            features.append(activations)
        return features


def compute_perceptual_loss(features: list[Tensor], target_features: list[Tensor]) -> Tensor:
    """Return the sum over the layers of the L1 loss between `features` and `target_features` (Eq. 5)."""
    layer_losses = [F.l1_loss(layer, target_layer) for layer, target_layer in zip(features, target_features)]
    return torch.stack(layer_losses).sum()


def compute_style_loss(features: list[Tensor], target_features: list[Tensor]) -> Tensor:
    """Return the summed L1 loss between the Gram matrices of `features` and `target_features` [B, C, H, W] (Eq. 6)."""
    gram_matrices = [_compute_gram_matrix(layer) for layer in features]
    target_gram_matrices = [_compute_gram_matrix(layer) for layer in target_features]
    return compute_perceptual_loss(gram_matrices, target_gram_matrices)


def _compute_gram_matrix(features: Tensor) -> Tensor:
    """Return the Gram matrices [B, C, C] divided by C × H × W. Dividing first avoids overflow in half precision."""
    rows = features.flatten(2) / features[0].numel() ** 0.5
    return (rows @ rows.mT).float()
