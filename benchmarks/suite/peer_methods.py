"""The networks that DynaFill's calls and commands are compared with, at their published sizes in eager PyTorch.

The authors' weights are not included, and random weights take as long.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from suite.files import IMAGE_SIZE_PX

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dynafill.nn.frame import FrameBatch
    from suite.files import FrameImages

TRAFFIC_CLASS_IDS = (4, 10)  # pedestrian and vehicle
COCO_TRAFFIC_IDS = [1, 2, 3, 4, 6, 7, 8]
MIN_TRAFFIC_PROBABILITY = 0.5
DETR_INPUT_SIZE_PX = 800
SAM_INPUT_SIZE_PX = 1024
DINO_INPUT_SIZE_PX = 224
VLAD_WORD_COUNT = 64


def convert_to_batch(rgb: np.ndarray) -> Tensor:
    """Return the uint8 `rgb` [H, W, 3] as a batch [1, 3, H, W] in [0, 1]."""
    import torch

    return torch.tensor(rgb).permute(2, 0, 1)[None] / 255


def convert_to_frame_batch(frame: FrameImages) -> FrameBatch:
    """Return the dynamic images of `frame` as a batch of one, for a stationary camera with a 90° field of view."""
    import torch

    from dynafill.nn.frame import FrameBatch

    half_size_px = IMAGE_SIZE_PX / 2
    K = torch.tensor([[half_size_px, 0, half_size_px], [0, half_size_px, half_size_px], [0, 0, 1]])
    mask = torch.tensor(np.isin(frame.classes, TRAFFIC_CLASS_IDS))[None, None]
    depth_m = torch.tensor(frame.depth_m)[None, None]
    return FrameBatch(convert_to_batch(frame.rgb), depth_m, mask, K[None], torch.eye(4)[None])


def build_released_network(model_name: str) -> nn.Module:
    """Return the network `model_name` with its default settings, which are those of its authors' checkpoints."""
    from dynafill.common.allocator import raise_mmap_threshold
    from dynafill.runs.weights import build_network
    from dynafill.tasks.config_loading import load_training_config
    from dynafill.tasks.registry import MODELS

    raise_mmap_threshold()  # as DynaFill's predictors do
    return build_network(MODELS[model_name], load_training_config(None, {"model": model_name}))


def load_released_inpainter() -> Callable[[FrameImages], tuple[np.ndarray, np.ndarray]]:
    """Return a function that runs the released DynaFill on the next frame, and returns its colors and depth."""
    import torch

    network = build_released_network("paper-released").eval()
    state = None

    @torch.inference_mode()
    def inpaint_frame(frame: FrameImages) -> tuple[np.ndarray, np.ndarray]:
        nonlocal state
        batch = convert_to_frame_batch(frame)
        output, state = network(batch, state or network.create_empty_state(batch))
        return (255 * output.rgb[0]).byte().permute(1, 2, 0).numpy(), output.depth_m[0, 0].numpy()

    return inpaint_frame


def load_released_nlspn() -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a function that completes sparse depth [H, W] in meters with its image [H, W, 3], by NLSPN.

    It propagates by deformable convolution, as its authors do.
    """
    import torch

    from dynafill.nn.propagation.neighbors import DeformableNeighborhood
    from dynafill.nn.propagation.types import SparseDepthInput
    from dynafill.tasks.depth_completion.models import nlspn_released

    nlspn_released.SampledNeighborhood = lambda offsets, pads_with_zeros: DeformableNeighborhood(offsets)
    network = build_released_network("nlspn-released").eval()

    @torch.inference_mode()
    def complete_depth(sparse_depth_m: np.ndarray, rgb: np.ndarray) -> np.ndarray:
        sparse_batch = torch.tensor(sparse_depth_m, dtype=torch.float32)[None, None]
        return network(SparseDepthInput(convert_to_batch(rgb), sparse_batch, torch.eye(3)[None])).depth[0, 0].numpy()

    return complete_depth


def load_transformers_segmenter() -> Callable[[np.ndarray], Tensor | None]:
    """Return a function that masks the traffic in a uint8 image [H, W, 3], by transformers' DETR and SAM 2.1."""
    from torch.nn.functional import interpolate
    from torchvision.ops import box_convert

    from dynafill.common.allocator import raise_mmap_threshold
    from dynafill.nn.pretrained import ImageNetNormalization, load_detr, load_sam

    raise_mmap_threshold()
    normalization = ImageNetNormalization()
    detector = load_detr()
    segmenter = load_sam()

    def mask_traffic(rgb: np.ndarray) -> Tensor | None:
        image = normalization(convert_to_batch(rgb))
        detections = detector(interpolate(image, DETR_INPUT_SIZE_PX, mode="bilinear"))
        probabilities = detections.logits[0].softmax(-1)[:, COCO_TRAFFIC_IDS].sum(-1)  # [queries]
        boxes = box_convert(detections.pred_boxes[:, probabilities > MIN_TRAFFIC_PROBABILITY], "cxcywh", "xyxy")
        if boxes.numel() == 0:
            return None
        large_image = interpolate(image, SAM_INPUT_SIZE_PX, mode="bilinear")
        logits = segmenter(large_image, input_boxes=SAM_INPUT_SIZE_PX * boxes, multimask_output=False).pred_masks
        return (interpolate(logits[0], rgb.shape[:2], mode="bilinear") > 0).any(0)

    return mask_traffic


def load_dino_encoder() -> Callable[[np.ndarray], Tensor]:
    """Return a function that computes the unit-length patch tokens [n, 384] of a uint8 image, by transformers."""
    from torch.nn.functional import interpolate, normalize

    from dynafill.common.allocator import raise_mmap_threshold
    from dynafill.nn.pretrained import load_dino_v2

    raise_mmap_threshold()
    network = load_dino_v2()

    def encode_image(rgb: np.ndarray) -> Tensor:
        tokens = network(interpolate(convert_to_batch(rgb), DINO_INPUT_SIZE_PX)).last_hidden_state
        return normalize(tokens[0, 1:])

    return encode_image


def compute_vlad(tokens: Tensor, vocabulary: Tensor) -> Tensor:
    """Return the VLAD vector [words × C] of `tokens` [n, C] over `vocabulary` [words, C]."""
    import torch
    from torch.nn.functional import normalize

    word_indices = torch.cdist(tokens, vocabulary).argmin(1)
    residuals = torch.zeros_like(vocabulary).index_add(0, word_indices, tokens - vocabulary[word_indices])
    return normalize(normalize(residuals).flatten(), dim=0)
