"""Tracks: masks at a reduced resolution, which optical flow moves from one frame to the next.

A track [h, w] float32 is the signed distance in pixels to the mask's outline, positive inside. Unlike a boolean mask,
it keeps thin parts and sub-pixel positions when it is resampled, and two of them can be interpolated.
"""

import cv2
import numpy as np

from dynafill.geometry.optical_flow import compute_flow
from dynafill.image.resize import resize_image

MAX_DISTANCE_PX = 16.0
INTERIOR_DEPTH_PX = 6.0  # The flow this far inside an object has the full weight.
BACKGROUND_WEIGHT = 1e-3
FLOW_WINDOW_SIZE_PX = (15, 15)
MAX_RESIDUAL = 24  # gray levels; a larger difference from the warped frame is unexplained
CUT_FRACTION = 0.2  # If more of a frame is unexplained, nothing is tracked into it.
LOST_FRACTION = 0.5  # If more of an object is unexplained, it is not tracked further.
MATCH_FRACTION = 0.3  # An object is in another track if that covers more of it.


class FlowStep:
    """The motion from the frame `source_gray` to the frame `target_gray`, both [h, w] uint8.

    Attributes:
        flow: The offset [h, w, 2] from each pixel of the target to its match in the source.
        is_unexplained: [h, w] bool, true where the target shows something that the motion does not explain.
        is_cut: Whether so much is unexplained that nothing is tracked into the target.
    """

    def __init__(self, source_gray: np.ndarray, target_gray: np.ndarray) -> None:
        self.flow = np.ascontiguousarray(compute_flow(target_gray, source_gray))
        residual = cv2.absdiff(_warp_image(source_gray, self.flow), target_gray)
        self.is_unexplained = cv2.medianBlur(residual, 3) > MAX_RESIDUAL
        self.is_cut = bool(self.is_unexplained.mean() > CUT_FRACTION)

    def move_track(self, track: np.ndarray) -> np.ndarray:
        """Return the source's `track` in the target, without the objects that are lost."""
        if track.max() <= 0 or self.is_cut:
            return create_empty_track(track.shape)
        moved_track = _warp_image(track, self._compute_object_flow(track))
        return _remove_covered_objects(moved_track, self.is_unexplained, LOST_FRACTION)

    def _compute_object_flow(self, track: np.ndarray) -> np.ndarray:
        """Return `flow`, extrapolated from the interior of the objects of `track` to their outlines.

        The flow at an outline is a mixture with the background's, which would erode or smear the object.
        """
        weights = _warp_image(track, self.flow).clip(0, INTERIOR_DEPTH_PX) ** 2 + BACKGROUND_WEIGHT  # [h, w]
        weights = cv2.merge([weights, weights])  # [h, w, 2]
        return cv2.blur(self.flow * weights, FLOW_WINDOW_SIZE_PX) / cv2.blur(weights, FLOW_WINDOW_SIZE_PX)


def create_empty_track(size: tuple[int, ...]) -> np.ndarray:
    """Return a track of `size` without objects."""
    return np.full(size, -MAX_DISTANCE_PX, np.float32)


def convert_to_track(mask: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return the boolean `mask` [H, W] as a track of `size`."""
    # The frame's edge counts as an outline, because an object may end just beyond it.
    inside_px = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    outside_px = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    distances_px = (inside_px - outside_px) * np.float32(size[1] / mask.shape[1])
    return resize_image(distances_px.clip(-MAX_DISTANCE_PX, MAX_DISTANCE_PX), size)


def convert_to_mask(track: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return `track` as a boolean mask of `size`."""
    return resize_image(track, size, cv2.INTER_LINEAR) > 0


def remove_matched_objects(track: np.ndarray, other_track: np.ndarray) -> np.ndarray:
    """Return `track` with only the objects that `other_track` lacks."""
    return _remove_covered_objects(track, other_track > 0, MATCH_FRACTION)


def interpolate_tracks(track: np.ndarray, other_track: np.ndarray, other_weight: float) -> np.ndarray:
    """Return the outlines between `track` and `other_track`, and whole each object that only one of them has."""
    interpolated = cv2.addWeighted(track, 1 - other_weight, other_track, other_weight, 0)
    unmatched = np.maximum(remove_matched_objects(track, other_track), remove_matched_objects(other_track, track))
    return np.maximum(interpolated, unmatched)


def measure_objects(mask: np.ndarray, is_marked: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Label the connected components of `mask` [h, w] from 1, and count their pixels.

    Returns the labels [h, w], the area [N + 1] of each, and its part [N + 1] in `is_marked` [h, w]. Both are 0 for
    the label 0.
    """
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    areas = np.bincount(labels[mask], minlength=label_count)
    return labels, areas, np.bincount(labels[mask & is_marked], minlength=label_count)


def _warp_image(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return cv2.remap(image, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)


def _remove_covered_objects(track: np.ndarray, cover: np.ndarray, max_fraction: float) -> np.ndarray:
    """Return `track` without the objects of which the boolean `cover` [h, w] holds more than `max_fraction`."""
    labels, areas, covered_areas = measure_objects(track > 0, cover)
    is_covered = covered_areas > max_fraction * areas  # [N + 1]
    if not is_covered.any():
        return track
    is_removed = cv2.dilate(is_covered[labels].view(np.uint8), None) > 0
    return np.where(is_removed, np.float32(-MAX_DISTANCE_PX), track)
