"""Aligns a reference with the fill region of a view, and corrects the alignment against the pixels around the hole."""

from typing import NamedTuple

import cv2
import numpy as np

from dynafill.alignment.fields import get_pixel_positions, resize_field, sample_field, sample_image, sample_weights
from dynafill.alignment.references import Reference
from dynafill.alignment.region import FillRegion
from dynafill.alignment.reprojection import compute_depth_agreement, reproject_positions
from dynafill.alignment.smooth_flow import estimate_smooth_flow
from dynafill.alignment.views import View, compute_pixel_weights
from dynafill.image.masks import dilate_mask
from dynafill.image.resize import resize_image

NOISE_VARIANCE = 9.0  # in squared gray levels
LOG_ERROR_MARGIN = 0.03  # A smaller change of the ring's mean log error is not significant.
MIN_PROBE_ERROR_RISE = 0.1  # of that error after each shift, for poses to count as exact
MAX_STATIONARY_OFFSET_PX = 0.2  # Smaller offsets are the noise of the flow in front of a camera that stands.
MIN_RING_WEIGHT = 10.0  # in pixels
PROBE_OFFSETS_PX = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
GAIN_PRIOR = 200.0  # in gray levels times pixels; draws the gain of a small or dark ring to 1


class AlignedReference(NamedTuple):
    """The correspondences of a fill region's window in another view."""

    view: View
    positions: np.ndarray  # [h, w, 2] in that view
    log_magnification: np.ndarray  # [h, w]
    validity: np.ndarray  # [h, w] from 1 to 0, where it shows another surface or a masked object

    def sample_visibility(self) -> np.ndarray:
        """Return the visibility [h, w] of each pixel in this reference."""
        return sample_weights(self.view.visibility, self.positions)


def align_reference(
    view: View, region: FillRegion, reference: Reference, inverse_depth: np.ndarray | None
) -> AlignedReference:
    """Align `reference` with `region` of `view`, whose surfaces lie at `inverse_depth` [h, w] if that is known."""
    geometry = reference.view.geometry
    if inverse_depth is None or geometry is None or view.geometry is None:
        field = sample_field(reference.field, region.positions, view.size)
    else:
        field = reproject_positions(view.geometry, geometry, region.positions, inverse_depth)
    offset_x, offset_y, log_magnification = cv2.split(field)
    positions = region.positions + cv2.merge([offset_x, offset_y])

    validity = np.ones_like(log_magnification)
    if inverse_depth is not None and geometry is not None:
        validity = compute_depth_agreement(geometry, positions, log_magnification, inverse_depth)
    if reference.missed_cells is not None:
        is_missed = resize_image(dilate_mask(reference.missed_cells).view(np.uint8), view.size, cv2.INTER_NEAREST_EXACT)
        validity[is_missed[region.window] > 0] = 0
    return AlignedReference(reference.view, positions, log_magnification, validity)


def estimate_correction(view: View, region: FillRegion, aligned: AlignedReference) -> np.ndarray | None:
    """Return the flow [h, w, 2] from the window to the warped reference, or None if the ring does not support one."""
    gray = np.ascontiguousarray(view.gray[region.window])
    reference_gray, log_error = _compare_ring(gray, region, aligned)
    is_chained = aligned.view.geometry is None
    if log_error is None or (not is_chained and _is_error_minimal(gray, region, aligned, log_error)):
        return None

    # Each image supplies the other's hole, so that no fill of the model attracts the flow.
    weights = compute_pixel_weights(view.visibility[region.window])
    reference_weights = compute_pixel_weights(aligned.sample_visibility())
    source = np.where(weights > 0, gray, reference_gray)
    target = np.where(reference_weights > 0, reference_gray, source)

    # Chained flow also drifts inside the hole, where the ring cannot show it, so its correction is the default.
    offsets_px = aligned.positions - region.positions
    cell_flow = estimate_smooth_flow(source, target, weights, reference_weights, offsets_px if is_chained else None)
    flow = resize_field(cell_flow, gray.shape)
    if is_chained and _is_stationary(offsets_px + flow, region):
        return -offsets_px
    max_log_error = log_error + (LOG_ERROR_MARGIN if is_chained else -LOG_ERROR_MARGIN)
    _, corrected_log_error = _compare_ring(gray, region, apply_correction(region, aligned, flow))
    return None if corrected_log_error is None or corrected_log_error > max_log_error else flow


def apply_correction(region: FillRegion, aligned: AlignedReference, flow: np.ndarray) -> AlignedReference:
    """Return `aligned` after the `flow` of `estimate_correction`."""
    offsets_px = sample_image(aligned.positions - region.positions, get_pixel_positions(flow.shape[:2]) + flow)
    return aligned._replace(positions=region.positions + flow + offsets_px)


def _is_error_minimal(gray: np.ndarray, region: FillRegion, aligned: AlignedReference, log_error: float) -> bool:
    """Return whether every shift of `aligned` by a pixel raises `log_error`, which is far cheaper than a flow."""
    for offset_px in PROBE_OFFSETS_PX:
        _, shifted_log_error = _compare_ring(gray, region, aligned._replace(positions=aligned.positions + offset_px))
        if shifted_log_error is None or shifted_log_error < log_error + MIN_PROBE_ERROR_RISE:
            return False
    return True


def _is_stationary(offsets_px: np.ndarray, region: FillRegion) -> bool:
    distances_px = cv2.transform(np.abs(offsets_px), np.ones((1, 2)))
    return bool(np.average(distances_px, weights=region.ring) < MAX_STATIONARY_OFFSET_PX)


def _compare_ring(gray: np.ndarray, region: FillRegion, aligned: AlignedReference) -> tuple[np.ndarray, float | None]:
    """Return the warped reference [h, w] uint8 at the exposure of `gray`, and their mean log error in the ring."""
    weights = region.ring * compute_pixel_weights(aligned.sample_visibility()) * aligned.validity
    reference_gray = sample_image(aligned.view.gray, aligned.positions)
    gain = (np.sum(weights * gray) + GAIN_PRIOR) / (np.sum(weights * reference_gray) + GAIN_PRIOR)
    reference_gray = cv2.convertScaleAbs(reference_gray, alpha=float(gain))
    if weights.sum() < MIN_RING_WEIGHT:
        return reference_gray, None
    squared_errors = cv2.absdiff(gray, reference_gray).astype(np.float32) ** 2
    return reference_gray, float(np.average(np.log(squared_errors + NOISE_VARIANCE), weights=weights))
