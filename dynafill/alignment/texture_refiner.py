"""A small network that corrects the copied texture of a still image. It was trained with a perceptual loss.

It lowers the copied detail where that contradicts its surroundings, and continues edges and texture across the
hole's border. `benchmarks/train_texture_refiner.py` trains it.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.alignment.views import View
from dynafill.image.masks import dilate_mask, find_bounding_window
from dynafill.image.resize import compute_working_size, resize_image
from dynafill.nn.layers import OutputLayer, UNet, add_leaky_relu, build_leaky_conv
from dynafill.nn.tensors import CPU, concatenate_channels, convert_to_padded_batch

WEIGHTS_PATH = Path(__file__).parents[1] / "weights" / "texture" / "model.safetensors"
REFINEMENT_PIXEL_COUNT = 384 * 384  # A larger image is corrected at this size, and keeps its finer detail.
CONTEXT_PX = 32

UNET_WIDTHS = (32, 48, 64, 96)
CELL_SIZE_PX = 2  # of the U-Net's finest level
STRIDE_PX = 16
FEATURE_COUNT = 13
OUTPUT_CHANNEL_COUNTS = (3, 1, 1, 1)  # a residual, and the gains of the copied, the finest and all detail
OUTPUT_SCALE = 0.5

# The cell sizes of `_blur_images`.
DETAIL_CELL_SIZE_PX = 4
CONTRAST_CELL_SIZE_PX = 8
HOLE_CELL_SIZES_PX = (4, 16)

MIN_CONTRAST = 0.01
# These bring the inputs to about zero mean and unit variance.
RGB_SCALE = 4
RGB_OFFSET = 1.6
LOG_CONTRAST_OFFSET = 3


class RefinerInputs[Array: (np.ndarray, Tensor)](NamedTuple):
    """Either arrays [H, W, C] uint8 from 0 to 255, or tensors [B, C, H, W] from 0 to 1."""

    smooth_rgb: Array  # the model's result
    textured_rgb: Array  # the same with the copied texture
    hole: Array  # C = 1


class TextureRefiner(nn.Module):
    """The network. Its inputs and outputs are relative to the local contrast, so they do not depend on the exposure."""

    def __init__(self) -> None:
        super().__init__()
        width = UNET_WIDTHS[0]
        self.stem = add_leaky_relu(nn.Conv2d(FEATURE_COUNT, width, 2 * CELL_SIZE_PX, CELL_SIZE_PX, padding=1))
        self.body = nn.Sequential(build_leaky_conv(width, width), UNet(*UNET_WIDTHS), build_leaky_conv(width, width))
        self.head = OutputLayer(width, sum(OUTPUT_CHANNEL_COUNTS) * CELL_SIZE_PX**2)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: RefinerInputs[Tensor]) -> Tensor:
        """Return the change [B, 3, H, W] of `inputs.textured_rgb`. H and W are multiples of `STRIDE_PX`."""
        smooth_rgb, rgb, hole = inputs
        coarse_rgb = _blur_images(rgb, DETAIL_CELL_SIZE_PX)
        detail = rgb - coarse_rgb
        copied_detail = rgb - smooth_rgb
        finest_detail = rgb - _average_neighbors(rgb)
        variance = _blur_images(detail.square().mean(1, keepdim=True), CONTRAST_CELL_SIZE_PX)
        contrast = (variance + MIN_CONTRAST**2).sqrt()  # [B, 1, H, W]
        hole_shares = [hole, *(_blur_images(hole, cell_size_px) for cell_size_px in HOLE_CELL_SIZES_PX)]
        features = concatenate_channels(
            detail / contrast,
            copied_detail / contrast,
            RGB_SCALE * coarse_rgb - RGB_OFFSET,
            contrast.log() + LOG_CONTRAST_OFFSET,
            *(2 * share - 1 for share in hole_shares),
        )
        output = OUTPUT_SCALE * F.pixel_shuffle(self.head(self.body(self.stem(features))), CELL_SIZE_PX)
        residual, copied_gain, finest_gain, gain = output.split(OUTPUT_CHANNEL_COUNTS, dim=1)
        scaled_detail = copied_gain * copied_detail + finest_gain * finest_detail + gain * detail
        return hole * (residual * variance.sqrt() + scaled_detail)  # A uniform surface stays uniform.


@torch.inference_mode()
def refine_texture(view: View, textured_image: np.ndarray) -> np.ndarray:
    """Return `textured_image` [H, W, 3] uint8, the image of `view` with copied texture, after the correction."""
    inputs = create_refiner_inputs(view, textured_image)
    window = find_bounding_window(inputs.hole[..., 0] > 0, CONTEXT_PX)
    batch = RefinerInputs._make(convert_to_padded_batch(image[window], STRIDE_PX, CPU) / 255 for image in inputs)
    padded_change = 255 * _load_refiner()(batch)[0].permute(1, 2, 0)  # [h', w', 3]

    change = np.zeros(inputs.textured_rgb.shape, np.float32)
    height, width = change[window].shape[:2]
    change[window] = padded_change[:height, :width].numpy()
    return cv2.add(textured_image, resize_image(change, textured_image.shape, cv2.INTER_LINEAR), dtype=cv2.CV_8U)


def create_refiner_inputs(view: View, textured_image: np.ndarray) -> RefinerInputs[np.ndarray]:
    """Return `view` and its `textured_image` [H, W, 3] uint8 at the size at which the network runs."""
    size = compute_working_size(textured_image.shape, REFINEMENT_PIXEL_COUNT)
    hole = resize_image(255 * dilate_mask(view.hole).view(np.uint8), size, cv2.INTER_NEAREST_EXACT)
    smooth_rgb = resize_image(view.image.cpu().numpy(), size)
    return RefinerInputs(smooth_rgb, resize_image(textured_image, size), hole[..., None])


@cache
def _load_refiner() -> TextureRefiner:
    refiner = TextureRefiner()
    refiner.load_state_dict(safetensors.torch.load_file(WEIGHTS_PATH))
    return refiner.eval()


def _average_neighbors(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)


def _blur_images(images: Tensor, cell_size_px: int) -> Tensor:
    """Return `images` [B, C, H, W] averaged over 3 × 3 cells of `cell_size_px`."""
    cells = _average_neighbors(F.avg_pool2d(images, cell_size_px))
    return F.interpolate(cells, images.shape[-2:], mode="bilinear")
