"""Decides whether a dynamic and a static view form a valid pair.

Two CARLA renders of one pose are not identical, so each check ignores what may move: traffic, leaves and clouds.
"""

from itertools import permutations
from typing import NamedTuple

import cv2
import numpy as np

from carla_capture.config import PairTolerances
from carla_capture.reasons import RejectionReason
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.image.masks import dilate_mask
from dynafill.recording.labels import CLASSES, compute_dynamic_mask
from dynafill.recording.poses import compute_pose_difference
from dynafill.recording.schema import WorldView

VEGETATION = CLASSES.index("vegetation")
UNLABELED = CLASSES.index("unlabelled")

SAMPLE_WIDTH_PX = 128  # Larger images are subsampled to about this width.
LEAF_SWAY_FRACTION = 0.016  # How far leaves move, as a fraction of the width.
MIN_SKY_DEPTH_M = SKY_DEPTH_M - 1

# The smallest differences that are significant.
GRAY_TOLERANCE = 12  # gray levels
RELATIVE_DEPTH_TOLERANCE = 0.02
DEPTH_OFFSET_M = 2.5  # Adds 2% of this, 5 cm, to the depth tolerance.
CLASS_TOLERANCE = 0.5  # Any two class IDs differ by more.

# With the right tag numbering, the sky is unlabeled.
MIN_SKY_FRACTION = 0.05
MIN_UNLABELED_SKY_FRACTION = 0.1

MIN_SURFACE_FRACTION = 0.1  # Color is checked only if comparable surfaces cover more of the image.
WHITE_LEVEL = 250
BLACK_LEVEL = 5
MAX_WHITE_FRACTION = 0.5
MAX_BLACK_FRACTION = 0.9
MAX_MATCHING_GRAY_DIFFERENCE = 16
MIN_LIT_LEAF_LEVEL = 32  # A leaf has flickered if it is black in one world and at least this bright in the other.
MIN_MATCHING_FRACTION = 0.25  # The shadows of traffic may cover the rest.

VISIBLE_MOTION_M = 0.05  # A camera that has moved less may render the same image.
MIN_CHANGED_PIXEL_COUNT = 8
MIN_CHANGED_FRACTION = 0.002
# An image is stale if it shows the previous frame in more than this fraction of the pixels that changed.
MAX_STALE_GRAY_FRACTION = 0.7
MAX_STALE_GEOMETRY_FRACTION = 0.3
SHADOW_CHANGE_RATIO = 2


class ChannelPair(NamedTuple):
    """One subsampled channel [h, w] of both worlds, scaled so that a difference above 1 is significant."""

    dynamic: np.ndarray
    static: np.ndarray


class PairComparison:
    """Compares the `dynamic` and the `static` view of one frame."""

    def __init__(self, dynamic: WorldView, static: WorldView) -> None:
        self.dynamic = dynamic
        self.static = static

        stride = max(1, dynamic.depth.shape[1] // SAMPLE_WIDTH_PX)
        grid = np.s_[::stride, ::stride]
        self._dynamic_gray = _convert_to_gray(dynamic.rgb[grid])
        self._static_gray = _convert_to_gray(static.rgb[grid])
        self._static_classes = static.semantics[grid]
        dynamic_classes = dynamic.semantics[grid]

        self._gray = ChannelPair(self._dynamic_gray / GRAY_TOLERANCE, self._static_gray / GRAY_TOLERANCE)
        self._depth = ChannelPair(_normalize_depth(dynamic.depth[grid]), _normalize_depth(static.depth[grid]))
        self._classes = ChannelPair(dynamic_classes / CLASS_TOLERANCE, self._static_classes / CLASS_TOLERANCE)

        self._is_vegetation = (dynamic_classes == VEGETATION) | (self._static_classes == VEGETATION)
        self._is_traffic = compute_dynamic_mask(dynamic_classes)
        self._is_sky = static.depth[grid] > MIN_SKY_DEPTH_M
        self._is_comparable = _compute_comparable_mask(dynamic_classes, self._static_classes)
        self._is_surface = self._is_comparable & ~self._is_sky  # Clouds move, so the sky's color may differ.

    @property
    def depth_disagreement(self) -> float:
        """The fraction of the image in which the depths differ."""
        return self._compute_disagreement(self._depth)

    @property
    def class_disagreement(self) -> float:
        """The fraction of the image in which the classes differ."""
        return self._compute_disagreement(self._classes)

    @property
    def mean_gray_difference(self) -> float:
        """The mean absolute difference in gray levels on the comparable surfaces, or 0 if there are none."""
        differences = self._compute_gray_differences()
        return float(differences.mean()) if len(differences) else 0.0

    def find_rejection_reason(
        self, previous: "PairComparison | None", tolerances: PairTolerances
    ) -> RejectionReason | None:
        """Return the first check that the pair fails under `tolerances`, or None. `previous` is the frame before."""
        if has_drifted(self.dynamic.pose, self.static.pose, tolerances):
            return RejectionReason.DRIFT
        if self._has_wrong_tag_numbering():
            return RejectionReason.WRONG_TAG_NUMBERING
        if compute_dynamic_mask(self.static.semantics).any():
            return RejectionReason.TRAFFIC_IN_STATIC_FRAME
        can_check_color = self._is_surface.mean() > MIN_SURFACE_FRACTION
        if can_check_color and self._has_bad_exposure():
            return RejectionReason.EXPOSURE
        if previous is not None and self._has_stale_image(previous):
            return RejectionReason.STALE_IMAGE
        if max(self.depth_disagreement, self.class_disagreement) > tolerances.max_disagreement:
            if self._compute_disagreement_outside_vegetation() > tolerances.max_disagreement:
                return RejectionReason.SCENERY_DIFFERS
            return RejectionReason.VEGETATION_DIFFERS
        if can_check_color and self._has_different_colors():
            return RejectionReason.COLORS_DIFFER
        if self._compute_flicker_fraction() > tolerances.max_disagreement:
            return RejectionReason.VEGETATION_DIFFERS
        return None

    def _compute_disagreement(self, channel: ChannelPair) -> float:
        return _compute_region_fraction(_compute_difference_mask(*channel) & self._is_comparable)

    def _compute_disagreement_outside_vegetation(self) -> float:
        is_different = _compute_difference_mask(*self._depth) | _compute_difference_mask(*self._classes)
        return _compute_region_fraction(is_different & self._is_comparable & ~self._is_vegetation)

    def _compute_flicker_fraction(self) -> float:
        """Return the fraction of the image in which leaves are black in one world, and evenly lit in the other."""
        sway_diameter_px = 2 * _get_sway_radius_px(self._static_classes) + 1
        kernel = np.ones((sway_diameter_px, sway_diameter_px), np.uint8)
        has_flickered = np.zeros_like(self._is_vegetation)
        for gray, other_gray in permutations((self._dynamic_gray, self._static_gray)):
            has_flickered |= (gray <= BLACK_LEVEL) & (cv2.erode(other_gray, kernel) >= MIN_LIT_LEAF_LEVEL)
        return _compute_region_fraction(has_flickered & self._is_vegetation & ~self._is_traffic)

    def _compute_gray_differences(self) -> np.ndarray:
        return np.abs(self._dynamic_gray - self._static_gray)[self._is_surface]

    def _has_wrong_tag_numbering(self) -> bool:
        if self._is_sky.mean() <= MIN_SKY_FRACTION:
            return False
        sky_classes = self._static_classes[self._is_sky]
        return bool(np.mean(sky_classes == UNLABELED) < MIN_UNLABELED_SKY_FRACTION)

    def _has_bad_exposure(self) -> bool:
        for gray in (self._dynamic_gray, self._static_gray):
            levels = gray[self._is_surface]
            is_overexposed = np.mean(levels >= WHITE_LEVEL) > MAX_WHITE_FRACTION
            is_underexposed = np.mean(levels <= BLACK_LEVEL) > MAX_BLACK_FRACTION
            if is_overexposed or is_underexposed:
                return True
        return False

    def _has_different_colors(self) -> bool:
        is_matching = self._compute_gray_differences() <= MAX_MATCHING_GRAY_DIFFERENCE
        return bool(is_matching.mean() < MIN_MATCHING_FRACTION)

    def _has_stale_image(self, previous: "PairComparison") -> bool:
        if compute_pose_difference(self.static.pose, previous.static.pose).distance_m < VISIBLE_MOTION_M:
            return False
        is_usable = self._is_surface & previous._is_surface
        return (
            _is_channel_stale(self._gray, previous._gray, is_usable, MAX_STALE_GRAY_FRACTION, allow_shadows=True)
            or _is_channel_stale(self._depth, previous._depth, is_usable, MAX_STALE_GEOMETRY_FRACTION)
            or _is_channel_stale(self._classes, previous._classes, is_usable, MAX_STALE_GEOMETRY_FRACTION)
        )


def has_drifted(first_pose: np.ndarray, second_pose: np.ndarray, tolerances: PairTolerances) -> bool:
    """Return whether `first_pose` [6] and `second_pose` [6] differ by more than `tolerances` allow, or contain NaN."""
    distance_m, angle_deg = compute_pose_difference(first_pose, second_pose)
    return not (distance_m <= tolerances.max_drift_m and angle_deg <= tolerances.max_drift_deg)


def _convert_to_gray(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _normalize_depth(depth_m: np.ndarray) -> np.ndarray:
    return np.log(depth_m + DEPTH_OFFSET_M) / RELATIVE_DEPTH_TOLERANCE


def _compute_difference_mask(first_channel: np.ndarray, second_channel: np.ndarray) -> np.ndarray:
    return np.abs(first_channel - second_channel) > 1


def _compute_region_fraction(mask: np.ndarray) -> float:
    """Return the fraction of the image that `mask` covers, without the thin lines that a subpixel shift causes."""
    return float(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8)).mean())


def _get_sway_radius_px(image: np.ndarray) -> int:
    return max(1, round(LEAF_SWAY_FRACTION * image.shape[1]))


def _compute_comparable_mask(dynamic_classes: np.ndarray, static_classes: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels that show neither traffic nor leaves that may have swayed.

    Leaves may sway out from behind traffic or from beyond the image border. A tree in only one world is compared.
    """
    sway_radius_px = _get_sway_radius_px(dynamic_classes)
    is_traffic = compute_dynamic_mask(dynamic_classes)
    is_dynamic_vegetation = dynamic_classes == VEGETATION
    is_static_vegetation = static_classes == VEGETATION

    may_sway = dilate_mask(is_dynamic_vegetation | is_static_vegetation, sway_radius_px)
    may_sway &= dilate_mask(is_dynamic_vegetation | is_traffic, sway_radius_px, border_value=True)
    may_sway &= dilate_mask(is_static_vegetation, sway_radius_px, border_value=True)
    return ~dilate_mask(is_traffic) & ~may_sway


def _is_channel_stale(
    current: ChannelPair,
    previous: ChannelPair,
    is_usable: np.ndarray,
    max_stale_fraction: float,
    allow_shadows: bool = False,
) -> bool:
    """Return whether, where one world's image has changed, the other world's still shows the previous frame.

    Only the pixels in `is_usable` count. With `allow_shadows`, a much larger change in one world is attributed to a
    passing shadow, unless the other world's image has not changed at all.
    """
    worlds_differ = _compute_difference_mask(current.dynamic, current.static)
    changed_masks = [_compute_difference_mask(*images) & is_usable for images in zip(current, previous)]
    changed_counts = [np.count_nonzero(mask) for mask in changed_masks]
    min_changed_count = max(MIN_CHANGED_PIXEL_COUNT, MIN_CHANGED_FRACTION * is_usable.size)

    for tested_index, reference_index in ((0, 1), (1, 0)):
        changed_count = changed_counts[reference_index]
        if changed_count < min_changed_count:
            continue
        may_be_shadow = allow_shadows and changed_count > SHADOW_CHANGE_RATIO * changed_counts[tested_index]
        if may_be_shadow and not np.array_equal(current[tested_index], previous[tested_index]):
            continue
        matches_previous = ~_compute_difference_mask(current[tested_index], previous[reference_index])
        is_stale = changed_masks[reference_index] & worlds_differ & matches_previous
        if np.count_nonzero(is_stale) > max_stale_fraction * changed_count:
            return True
    return False
