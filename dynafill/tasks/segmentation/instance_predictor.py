"""`sam`: DETR finds a box around each object, and SAM 2.1 segments the object in each box."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from dynafill.image.resize import resize_image
from dynafill.nn.tensors import get_default_device
from dynafill.recording.labels import PEDESTRIAN, VEHICLE
from dynafill.tasks.segmentation.box_selection import SelectedBoxes, select_boxes
from dynafill.tasks.segmentation.models.detr import ObjectDetector
from dynafill.tasks.segmentation.models.sam import BoxSegmenter

INPUT_STRIDE = 32  # Both networks need sides that are multiples of it.
DETECTOR_PIXEL_COUNT = 384 * 672
MAX_CROP_PIXEL_COUNT = 384 * 416  # of SAM's input
MAX_CROP_IMAGE_SIDE_PX = 1024  # A crop is not magnified beyond this image size, at which SAM was trained.
CROP_CONTEXT = 0.05  # around the boxes, as a fraction of the image's longer side
BOX_TOLERANCE = 0.15  # A mask may exceed its box by this fraction of the box's size, and by one cell of the logits.
MIN_LOGIT = -1.0  # Below 0, a mask includes its uncertain rim, which is widest where motion blurs the object.
IMAGE_SIDE_PER_MARGIN_PX = 700  # The masks are dilated by one pixel for each of these in the image's mean side.


class _Crop(NamedTuple):
    """The region of an image that holds its selected objects."""

    rows: slice
    columns: slice
    rgb: Tensor  # [3, h, w]: SAM's input
    boxes: Tensor  # [N, 4]: x1, y1, x2, y2 as fractions of the crop
    is_vehicle: Tensor  # [N] bool


class InstancePredictor:
    """Labels the objects of `class_names`, which are among `COCO_CLASS_NAMES`, and what the people carry."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._device = get_default_device()
        self._class_names = class_names
        self._detector = ObjectDetector().to(self._device)
        self._box_segmenter = BoxSegmenter().to(self._device)

    def predict_classes(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the class ids [H, W] of each of `images` [H, W, 3] uint8.

        An id is `VEHICLE`, `PEDESTRIAN` for other objects, or 0. Each network runs once for each size of its inputs.
        """
        crops = self._detect_objects(images)
        class_images = [np.zeros(rgb.shape[:2], np.uint8) for rgb in images]
        for indices, batch in _stack_by_size({index: crop.rgb for index, crop in crops.items()}):
            batch_logits = self._box_segmenter(batch, [crops[index].boxes for index in indices])
            for index, logits in zip(indices, batch_logits):
                _draw_objects(class_images[index], crops[index], logits)
        return [_add_margin(classes) for classes in class_images]

    def _detect_objects(self, images: Sequence[np.ndarray]) -> dict[int, _Crop]:
        """Return the crop of each of `images` that has a selected object, by its index."""
        inputs = {
            index: self._convert_image(rgb, _compute_scale_factor(rgb, DETECTOR_PIXEL_COUNT))
            for index, rgb in enumerate(images)
        }
        crops = {}
        for indices, batch in _stack_by_size(inputs):
            for index, probabilities, boxes in zip(indices, *self._detector(batch)):
                objects = select_boxes(probabilities, boxes, self._class_names)
                if len(objects.boxes) > 0:
                    crops[index] = self._crop_objects(images[index], objects)
        return crops

    def _crop_objects(self, rgb: np.ndarray, objects: SelectedBoxes) -> _Crop:
        """Return the crop of `rgb` [H, W, 3] uint8 around `objects`."""
        height, width = rgb.shape[:2]
        boxes_px = objects.boxes * objects.boxes.new_tensor([width, height] * 2)  # [N, 4]
        rows, columns = _compute_crop(boxes_px, height, width)
        crop_rgb = rgb[rows, columns]
        crop_height, crop_width = crop_rgb.shape[:2]
        crop_boxes_px = boxes_px - boxes_px.new_tensor([columns.start, rows.start] * 2)
        crop_boxes = crop_boxes_px / boxes_px.new_tensor([crop_width, crop_height] * 2)
        max_scale_factor = MAX_CROP_IMAGE_SIDE_PX / max(height, width)
        scale_factor = min(max_scale_factor, _compute_scale_factor(crop_rgb, MAX_CROP_PIXEL_COUNT))
        return _Crop(rows, columns, self._convert_image(crop_rgb, scale_factor), crop_boxes, objects.is_vehicle)

    def _convert_image(self, rgb: np.ndarray, scale_factor: float) -> Tensor:
        """Return `rgb` [H, W, 3] uint8 as a tensor [3, h, w] in [0, 1], resized by about `scale_factor`."""
        size = tuple(max(1, round(side * scale_factor / INPUT_STRIDE)) * INPUT_STRIDE for side in rgb.shape[:2])
        resized = resize_image(rgb, size, cv2.INTER_AREA if scale_factor < 1 else cv2.INTER_CUBIC)
        return torch.tensor(np.ascontiguousarray(resized), device=self._device).permute(2, 0, 1) / 255


def _compute_scale_factor(rgb: np.ndarray, pixel_count: int) -> float:
    """Return the factor that resizes the sides of `rgb` [H, W, 3] to an area of `pixel_count`."""
    return math.sqrt(pixel_count / math.prod(rgb.shape[:2]))


def _stack_by_size(images: dict[int, Tensor]) -> Iterator[tuple[list[int], Tensor]]:
    """Yield the keys and the batch [B, 3, h, w] of each group of `images` [3, h, w] with equal sizes.

    Padding to a common size would make the masks of an image depend on the other images.
    """
    indices_by_size = defaultdict(list)
    for index, image in images.items():
        indices_by_size[image.shape].append(index)
    for indices in indices_by_size.values():
        batch = torch.stack([images[index] for index in indices])
        yield indices, batch.contiguous(memory_format=torch.channels_last)


def _draw_objects(classes: np.ndarray, crop: _Crop, logits: Tensor) -> None:
    """Write the class ids of the objects of `crop` into `classes` [H, W], given their mask `logits` [N, h, w]."""
    # SAM may follow an occluder, such as a pole, far out of the box.
    is_row_near = _mark_near_cells(crop.boxes[:, 1], crop.boxes[:, 3], logits.shape[1])  # [N, h]
    is_column_near = _mark_near_cells(crop.boxes[:, 0], crop.boxes[:, 2], logits.shape[2])  # [N, w]
    is_near = is_row_near[:, :, None] & is_column_near[:, None]  # [N, h, w]
    logits = logits.where(is_near, logits.clamp(max=MIN_LOGIT - 1))
    crop_classes = classes[crop.rows, crop.columns]
    for class_id, class_logits in ((VEHICLE, logits[crop.is_vehicle]), (PEDESTRIAN, logits[~crop.is_vehicle])):
        if len(class_logits) > 0:
            crop_logits = resize_image(class_logits.amax(0).cpu().numpy(), crop_classes.shape, cv2.INTER_LINEAR)
            crop_classes[crop_logits > MIN_LOGIT] = class_id


def _add_margin(classes: np.ndarray) -> np.ndarray:
    """Return `classes` [H, W] with each object dilated in proportion to the image's size."""
    margin_px = math.isqrt(classes.size) // IMAGE_SIDE_PER_MARGIN_PX
    return cv2.dilate(classes, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * margin_px + 1,) * 2))


def _compute_crop(boxes_px: Tensor, height: int, width: int) -> tuple[slice, slice]:
    """Return the rows and the columns that hold all of `boxes_px` [N, 4] with their context."""
    context_px = CROP_CONTEXT * max(height, width)
    left, top = (boxes_px[:, :2].amin(0) - context_px).clamp(min=0).int().tolist()
    right, bottom = (boxes_px[:, 2:].amax(0) + context_px).ceil().int().tolist()
    return slice(top, min(bottom, height)), slice(left, min(right, width))


def _mark_near_cells(starts: Tensor, ends: Tensor, cell_count: int) -> Tensor:
    """Return [N, cell_count]: whether each cell of an axis is near each interval from `starts` [N] to `ends` [N]."""
    cell_centers = (torch.arange(cell_count, device=starts.device) + 0.5) / cell_count
    tolerances = BOX_TOLERANCE * (ends - starts) + 1 / cell_count  # [N]
    return (cell_centers > (starts - tolerances)[:, None]) & (cell_centers < (ends + tolerances)[:, None])
