"""Device and precision selection, and conversion between NumPy images and tensors."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

CPU = torch.device("cpu")


def get_default_device() -> torch.device:
    """Return the CUDA device if one is available, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes in bfloat16 without emulation."""
    if device.type == "cpu":
        return torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.cuda.is_bf16_supported(including_emulation=False)


def autocast_to_bfloat16(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if `device` supports it natively, and otherwise in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_native_bfloat16(device))


def disable_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    """Return a context that disables autocast on the device of `tensor`.

    Geometry needs it, because half precision cannot represent pixel coordinates.
    """
    if not torch.is_autocast_enabled(tensor.device.type):
        return nullcontext()  # An export would trace the body of an autocast context several times.
    return torch.autocast(tensor.device.type, enabled=False)


def convert_to_tensor(image: np.ndarray, device: torch.device = CPU) -> Tensor:
    """Copy `image` ([H, W] or [H, W, C]) to a float32 tensor [C, H, W] on `device`, without scaling its values."""
    channels_first = np.atleast_3d(image).transpose(2, 0, 1)
    return torch.from_numpy(np.array(channels_first, np.float32, order="C")).to(device)


def convert_to_padded_batch(image: np.ndarray, stride: int, device: torch.device, mode: str = "replicate") -> Tensor:
    """Copy `image` ([H, W] or [H, W, C]) to a float32 batch [1, C, H', W'] on `device`.

    The bottom and right are padded to multiples of `stride`, with the `mode` of `F.pad`.
    """
    height, width = image.shape[:2]
    return F.pad(convert_to_tensor(image, device)[None], (0, -width % stride, 0, -height % stride), mode)


def convert_to_image(rgb: Tensor) -> np.ndarray:
    """Convert `rgb` ([3, H, W], clamped to [0, 1]) to a uint8 array [H, W, 3]."""
    quantized = (rgb.clamp(0, 1) * 255).round().byte()
    return quantized.permute(1, 2, 0).contiguous().cpu().numpy()


def concatenate_channels(*images: Tensor) -> Tensor:
    """Concatenate `images` ([B, C, H, W] each) along C, in the channels-last layout, which convolves fastest."""
    return torch.cat(images, dim=1).contiguous(memory_format=torch.channels_last)
