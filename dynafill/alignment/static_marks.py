"""Finds the marks on the background, such as a black stripe on a wall, that a model took for an object's shadow.

A shadow moves with the base of its object. A patch that stays in place while that base moves is part of the scene.
"""

import cv2
import numpy as np

from dynafill.alignment.fields import get_pixel_positions, sample_image, sample_weights
from dynafill.alignment.shadows import MAX_SHADOW_GAP_PX
from dynafill.alignment.views import RELIT_VISIBILITY, View
from dynafill.image.masks import dilate_mask, select_components
from dynafill.image.resize import resize_image

MIN_PATCH_AREA_PX = 60
MARGIN_PX = 2  # around a hole, into which the object's color reaches, and around a patch, to include its outline
MAX_CHANGE_RATIO = 0.2  # of a mark's squared change to the one that a moving shadow would have caused

BASE_HEIGHT_SHARE = 0.12  # of an object's rows. Its higher parts have parallax, even if it is parked.
MIN_BASE_SHIFT_PX = 2.0
MIN_BASE_SHIFT_PER_FLOW = 0.3  # The remaining parallax of the base grows with the background's flow.
MIN_SHAPE_IOU = 0.7  # of an object's mask in the two frames. Otherwise, its base may belong to another object.
MAX_MISMATCH_RATIO = 0.5  # of those two masks with the base's shift, to without it


def find_static_marks(
    view: View, input_rgb: np.ndarray, previous_view: View, previous_input_rgb: np.ndarray, field: np.ndarray
) -> np.ndarray:
    """Return the pixels [h, w] bool that the model relit in `view`, although they hold no shadow.

    `input_rgb` and `previous_input_rgb` are the model's inputs for `view` and for `previous_view`, at any size. `field`
    leads from the first view to the second.
    """
    is_mark = np.zeros(view.size, bool)
    is_background = ~dilate_mask(view.hole, MARGIN_PX)
    patches = _list_patches(is_background & (view.visibility <= RELIT_VISIBILITY))
    if not patches:
        return is_mark

    flow = resize_image(field[..., :2], view.size, cv2.INTER_LINEAR)  # [h, w, 2]
    previous_hole = _warp_mask(previous_view.hole, flow)
    shifts_px = [_measure_base_shift(mask, previous_hole, flow) for mask in _find_adjacent_objects(view.hole, patches)]
    candidates = [(patch, shift_px) for patch, shift_px in zip(patches, shifts_px) if shift_px is not None]
    if not candidates:
        return is_mark

    is_comparable = is_background & _warp_mask(~dilate_mask(previous_view.hole, MARGIN_PX), flow)
    gray = _convert_to_gray(input_rgb, view.size)
    previous_gray = _convert_to_gray(previous_input_rgb, view.size)
    observed_change = gray - sample_image(previous_gray, get_pixel_positions(view.size) + flow)
    shadow = gray - view.gray
    for patch, shift_px in candidates:
        expected_change = shadow - sample_image(shadow, get_pixel_positions(view.size) + shift_px)
        is_compared = patch & is_comparable & _warp_mask(is_background, shift_px)
        observed_energy = np.square(observed_change[is_compared]).sum()
        expected_energy = np.square(expected_change[is_compared]).sum()
        if is_compared.sum() >= MIN_PATCH_AREA_PX and observed_energy < MAX_CHANGE_RATIO * expected_energy:
            is_mark |= patch
    return is_mark


def _list_patches(is_relit: np.ndarray) -> list[np.ndarray]:
    """Return a mask [h, w] of each large component of `is_relit` [h, w], with its margin."""
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(is_relit.view(np.uint8))
    areas_px = statistics[:, cv2.CC_STAT_AREA]
    large_labels = [label for label in range(1, label_count) if areas_px[label] >= MIN_PATCH_AREA_PX]
    return [dilate_mask(labels == label, MARGIN_PX) for label in large_labels]


def _find_adjacent_objects(hole: np.ndarray, patches: list[np.ndarray]) -> list[np.ndarray]:
    """Return the components of `hole` [h, w] that may cast each of `patches`: the nearest, and any nearly as near."""
    distances_px = cv2.distanceTransform((~hole).view(np.uint8), cv2.DIST_C, 3)
    radii_px = [int(distances_px[patch].min()) + MAX_SHADOW_GAP_PX for patch in patches]
    return [select_components(hole, dilate_mask(patch, radius_px)) for patch, radius_px in zip(patches, radii_px)]


def _measure_base_shift(object_mask: np.ndarray, previous_hole: np.ndarray, flow: np.ndarray) -> np.ndarray | None:
    """Return the motion (x, y) of the base of `object_mask` over the background, or None if it may be parked.

    The whole mask must move with its base, because it may contain both a parked car and a pedestrian.
    `previous_hole` [h, w] has been warped by the background's `flow` [h, w, 2].
    """
    if _is_truncated(object_mask):
        return None
    previous_mask = select_components(previous_hole, object_mask)
    if _is_truncated(previous_mask) or not previous_mask.any():
        return None
    base = _locate_base(object_mask)
    shift_px = base - _locate_base(previous_mask)
    shape_iou = _compute_iou(object_mask, _warp_mask(previous_mask, -shift_px))
    unshifted_iou = _compute_iou(object_mask, previous_mask)
    is_rigid = shape_iou > MIN_SHAPE_IOU and 1 - shape_iou < MAX_MISMATCH_RATIO * (1 - unshifted_iou)
    column, row = base.round().astype(int)
    min_shift_px = MIN_BASE_SHIFT_PX + MIN_BASE_SHIFT_PER_FLOW * np.linalg.norm(flow[row, column])
    return shift_px if is_rigid and np.linalg.norm(shift_px) > min_shift_px else None


def _compute_iou(first_mask: np.ndarray, second_mask: np.ndarray) -> float:
    return (first_mask & second_mask).sum() / (first_mask | second_mask).sum()


def _is_truncated(object_mask: np.ndarray) -> bool:
    return bool(object_mask[-1].any() or object_mask[:, [0, -1]].any())


def _locate_base(object_mask: np.ndarray) -> np.ndarray:
    """Return the center (x, y) of the lowest part of `object_mask` [h, w]."""
    points = cv2.findNonZero(object_mask.view(np.uint8)).reshape(-1, 2)
    rows = points[:, 1]
    return points[rows >= rows.max() - BASE_HEIGHT_SHARE * np.ptp(rows)].mean(0, np.float32)


def _warp_mask(mask: np.ndarray, offsets_px: np.ndarray) -> np.ndarray:
    """Return `mask` [h, w] at each pixel plus `offsets_px` ([2] or [h, w, 2]), and false outside the image."""
    return sample_weights(mask.astype(np.float32), get_pixel_positions(mask.shape) + offsets_px) > 0.5


def _convert_to_gray(rgb: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.cvtColor(resize_image(rgb, size), cv2.COLOR_RGB2GRAY).astype(np.float32)
