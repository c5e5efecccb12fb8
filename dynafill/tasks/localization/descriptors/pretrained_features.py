"""The activations of one layer of a pretrained network, and the descriptor that is those activations flattened."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from dynafill.common.errors import DynaFillError
from dynafill.image.resize import resize_image
from dynafill.nn.pretrained import ImageNetNormalization
from dynafill.nn.tensors import autocast_to_bfloat16, convert_to_tensor, get_default_device
from dynafill.tasks.localization.descriptors.base import DescriptorInput, ImageDescription, ImageDescriptor
from dynafill.tasks.localization.frame_source import FINGERPRINT_LENGTH

IMAGENET_IMAGE_SIZE = 224
MAX_MASKED_FRACTION = 0.25  # of a cell of the feature map
MAX_SUGGESTED_LAYER_COUNT = 40
MAX_SUGGESTED_LAYER_DEPTH = 2


class _LayerReachedError(Exception):
    """Aborts a forward pass at the selected layer. It never leaves this module."""

    def __init__(self, output: object) -> None:
        super().__init__()
        self.output = output


def _abort_forward_pass(_module: nn.Module, _inputs: object, output: object) -> None:
    raise _LayerReachedError(output)


class TruncatedNetwork:
    """Runs `network` as far as its module `layer_name`. `normalization` runs first; the default is ImageNet's."""

    def __init__(self, network: nn.Module, layer_name: str, normalization: nn.Module | None = None) -> None:
        modules = dict(network.named_modules())
        if layer_name not in modules:
            shallow_names = [name for name in modules if name and name.count(".") < MAX_SUGGESTED_LAYER_DEPTH]
            suggestions = ", ".join(shallow_names[-MAX_SUGGESTED_LAYER_COUNT:])
            raise DynaFillError(f"the network has no layer {layer_name!r}: choose one such as {suggestions}")
        modules[layer_name].register_forward_hook(_abort_forward_pass)
        self._layer_name = layer_name
        self._device = get_default_device()
        self._network = nn.Sequential(normalization or ImageNetNormalization(), network).eval()
        self._network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def weights_fingerprint(self) -> str:
        return compute_weights_fingerprint(self._network.parameters())

    @torch.inference_mode()
    def compute_activations(self, rgb: np.ndarray, size: tuple[int, int]) -> Tensor:
        """Return the layer's float32 output on the CPU, without a batch axis, for uint8 `rgb` resized to `size`."""
        batch = convert_to_tensor(resize_image(rgb, size), self._device)[None] / 255  # [1, 3, H, W]
        try:
            with autocast_to_bfloat16(self._device):
                self._network(batch)
        except _LayerReachedError as interruption:
            output = interruption.output
        else:
            raise DynaFillError(f"layer {self._layer_name!r} does not run in the forward pass: choose another")
        # The first element is the only batch item of a tensor, or the main output of a module that returns several.
        activations = output[0] if isinstance(output, Tensor | tuple | list) else None
        if not isinstance(activations, Tensor):
            raise DynaFillError(f"layer {self._layer_name!r} must return a tensor, got {type(output).__name__}")
        return activations.float().cpu()


class LayerDescriptor(ImageDescriptor):
    """The flattened activations of `network` for a square image of `image_size`, with masked cells set to 0."""

    def __init__(self, network: TruncatedNetwork, image_size: int = IMAGENET_IMAGE_SIZE) -> None:
        super().__init__()
        self._network = network
        self._image_size = image_size

    @property
    def weights_fingerprint(self) -> str:
        return self._network.weights_fingerprint

    def describe_image(self, image: DescriptorInput) -> ImageDescription:
        """Return the activations [D] for `image`."""
        activations = self._network.compute_activations(image.rgb, (self._image_size, self._image_size))
        if image.mask is not None:
            is_feature_map = activations.ndim == 3 and activations.shape[1] == activations.shape[2]
            if not is_feature_map:
                raise DynaFillError(
                    "the removal drop needs a layer of shape [channels, height, width] with equal height and width, "
                    f"got {list(activations.shape)}"
                )
            activations = activations * find_unmasked_cells(image.mask, activations.shape[1:])
        return ImageDescription(activations.reshape(-1).numpy())


def compute_weights_fingerprint(parameters: Iterable[Tensor]) -> str:
    """Return a hash of `parameters`. Indexes store it, so any change to this computation makes them stale."""
    digest = hashlib.sha256()
    for parameter in parameters:
        digest.update(parameter.detach().contiguous().cpu().numpy())
    return digest.hexdigest()[:FINGERPRINT_LENGTH]


def find_unmasked_cells(mask: np.ndarray, grid_size: tuple[int, ...]) -> Tensor:
    """Return which cells of a grid of `grid_size` (rows, columns) are mostly outside `mask` [H, W]."""
    masked_fractions = resize_image(mask.astype(np.float32), grid_size, cv2.INTER_AREA)
    return torch.from_numpy(masked_fractions <= MAX_MASKED_FRACTION)
