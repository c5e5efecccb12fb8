"""DETR, an object detector that is trained on COCO."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.ops import box_convert

from dynafill.nn.pretrained import ImageNetNormalization, load_detr

COCO_TRAFFIC_IDS = [1, 2, 3, 4, 6, 7, 8]  # person, bicycle, car, motorcycle, bus, train and truck
MIN_TRAFFIC_PROBABILITY = 0.5
BOX_MARGIN = 0.1  # on each side, as a fraction of the box's size
UPSAMPLING_FACTOR = 2
BATCH_NORM_EPSILON = 1e-5


class ObjectDetector(nn.Module):
    """DETR, with its batch normalizations folded and its weights in the channels-last layout, which saves a fifth."""

    def __init__(self) -> None:
        super().__init__()
        self.normalization = ImageNetNormalization()
        self.network = load_detr()
        _fold_batch_normalizations(self.network)
        self.network.to(memory_format=torch.channels_last)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class probabilities [B, Q, C] and the boxes [B, Q, 4] of the detections in `rgb` [B, 3, H, W].

        A class's index is its COCO id, and a box is x1, y1, x2, y2 as fractions of the image.
        """
        with torch.autocast(rgb.device.type, torch.float16, enabled=rgb.is_cuda):  # bfloat16 is too coarse for boxes.
            detections = self.network(self.normalization(rgb))
        boxes = box_convert(detections.pred_boxes.float(), "cxcywh", "xyxy")
        return detections.logits.float().softmax(-1), boxes.clamp(0, 1)


class TrafficDetector(nn.Module):
    """DETR, trained on COCO, reduced to the union of its boxes of vehicles and people."""

    def __init__(self) -> None:
        super().__init__()
        self.normalization = ImageNetNormalization()
        self.network = load_detr()

    def forward(self, rgb: Tensor) -> Tensor:
        """Return the bool mask [H, W] of the pixels of `rgb` [1, 3, H, W] that are in a box of traffic."""
        upsampled = F.interpolate(self.normalization(rgb), scale_factor=UPSAMPLING_FACTOR, mode="bicubic")
        detections = self.network(upsampled)
        probabilities = detections.logits[0].softmax(-1)  # [queries, COCO classes]
        is_traffic = probabilities[:, COCO_TRAFFIC_IDS].sum(-1) > MIN_TRAFFIC_PROBABILITY  # [queries]
        boxes = detections.pred_boxes[0, is_traffic]  # [N, 4], as fractions of the image

        center_x, center_y, box_width, box_height = boxes.T[..., None]  # each [N, 1]
        height, width = rgb.shape[-2:]
        is_row_inside = _mark_interval(center_y, box_height, height)  # [N, H]
        is_column_inside = _mark_interval(center_x, box_width, width)  # [N, W]
        return (is_row_inside[:, :, None] & is_column_inside[:, None]).any(0)


def _mark_interval(centers: Tensor, lengths: Tensor, pixel_count: int) -> Tensor:
    """Return [N, pixel_count]: whether each pixel along one axis is within each box, with its margin."""
    pixel_centers = (torch.arange(pixel_count, device=centers.device) + 0.5) / pixel_count
    return (pixel_centers - centers).abs() < (0.5 + BOX_MARGIN) * lengths


def _fold_batch_normalizations(network: nn.Module) -> None:
    """Merge each frozen batch normalization of `network` into the convolution that precedes it."""
    for module in list(network.modules()):
        for (_, convolution), (name, layer) in pairwise(list(module.named_children())):
            if isinstance(convolution, nn.Conv2d) and hasattr(layer, "running_var"):
                state = layer.state_dict()
                statistics = (state["running_mean"], state["running_var"], BATCH_NORM_EPSILON)
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight, convolution.bias, *statistics, state["weight"], state["bias"]
                )
                setattr(module, name, nn.Identity())
