"""Corrects a pair's classes so that the mask is what the static world lacks. The server's tags are not changed."""

from dataclasses import replace

import numpy as np

from carla_capture.client.map_objects import ObjectBox
from carla_capture.client.messages import SensorFramePair
from carla_capture.client.sensors.semantic_segmentation import find_mask_holes
from dynafill.geometry.projection import unproject_pixels
from dynafill.recording.labels import CLASSES, MAX_SCORED_DEPTH_M, compute_dynamic_mask
from dynafill.recording.poses import BODY_FROM_OPTICAL, POSITION, convert_pose_to_matrix
from dynafill.recording.schema import WorldView

SCENERY_CLASS_ID = CLASSES.index("other")
BOX_MARGIN_M = 0.25  # mirrors and handlebars may extend beyond a bounding box
SAME_POSITION_TOLERANCE_M = 0.05
SAME_DEPTH_TOLERANCE = 0.02  # relative
MAX_DISTANT_FRACTION = 0.0002  # of the image; about one car at `MAX_SCORED_DEPTH_M`
MAX_PART_DEPTH_STEP_M = 1.5  # by which a part of a vehicle may lie behind the masked pixels on both its sides


class PairLabeler:
    """Relabels the pairs of cameras with the intrinsics `K` [3, 3].

    `scenery_boxes` are those of the parked vehicles that the static world cannot remove, so that both worlds show them.
    """

    def __init__(self, scenery_boxes: list[ObjectBox], K: np.ndarray) -> None:
        self._K = K
        self._box_poses = np.reshape([box.center_pose for box in scenery_boxes], (-1, 6))  # [B, 6]
        self._box_from_world = np.linalg.inv(convert_pose_to_matrix(self._box_poses))  # [B, 4, 4]
        self._half_extents_m = np.reshape([box.half_extent_m for box in scenery_boxes], (-1, 3)) + BOX_MARGIN_M

    def relabel_frames(self, frames: SensorFramePair) -> SensorFramePair:
        """Return `frames` with unremovable vehicles as scenery, and with the mislabeled parts of traffic masked."""
        dynamic, static = frames
        if not (dynamic.view and static.view):
            return frames
        dynamic_view, static_view = self._relabel_static_vehicles(dynamic.view, static.view)
        dynamic_view = _mask_enclosed_parts(dynamic_view, static_view.depth)
        actors = dynamic.visible_actors
        offsets_m = actors["pose"][:, None, POSITION] - self._box_poses[:, POSITION]  # [A, B, 3]
        is_scenery = (np.linalg.norm(offsets_m, axis=2) < SAME_POSITION_TOLERANCE_M).any(axis=1)  # [A]
        if dynamic_view.instances is not None and is_scenery.any():  # no instance may remain without its actor
            is_orphaned = np.isin(dynamic_view.instances, actors["id"][is_scenery])
            dynamic_view = replace(dynamic_view, instances=np.where(is_orphaned, 0, dynamic_view.instances))
        return SensorFramePair(
            replace(dynamic, view=dynamic_view, visible_actors=actors[~is_scenery]), replace(static, view=static_view)
        )

    def _relabel_static_vehicles(self, dynamic: WorldView, static: WorldView) -> tuple[WorldView, WorldView]:
        is_vehicle = compute_dynamic_mask(static.semantics)  # [H, W]
        if not is_vehicle.any():
            return dynamic, static
        is_scenery = self._find_pixels_in_boxes(static, is_vehicle)
        # Traffic that passes in front of such a vehicle is nearer or has another tag, so it stays in the mask.
        is_same_surface = (dynamic.tags == static.tags) & np.isclose(dynamic.depth, static.depth, SAME_DEPTH_TOLERANCE)
        dynamic = _label_as_scenery(dynamic, is_scenery & is_same_surface)

        # A few other pixels are tolerated beyond the scored depth. They stay in the dynamic world's mask.
        is_distant = is_vehicle & ~is_scenery & (static.depth > MAX_SCORED_DEPTH_M)
        if is_distant.mean() <= MAX_DISTANT_FRACTION:
            is_scenery |= is_distant
        return dynamic, _label_as_scenery(static, is_scenery)

    def _find_pixels_in_boxes(self, view: WorldView, mask: np.ndarray) -> np.ndarray:
        """Return the pixels of `mask` [H, W] whose point in `view` lies in a scenery box."""
        rows, columns = np.nonzero(mask)
        pixel_centers = np.column_stack([columns, rows]) + 0.5  # [P, 2], in CARLA's convention
        points_m = unproject_pixels(pixel_centers, view.depth[mask], self._K)  # [P, 3]
        box_from_camera = self._box_from_world @ convert_pose_to_matrix(view.pose) @ BODY_FROM_OPTICAL  # [B, 4, 4]
        is_inside = np.zeros(len(points_m), bool)
        for transform, half_extent_m in zip(box_from_camera, self._half_extents_m):
            local_points_m = points_m @ transform[:3, :3].T + transform[:3, 3]
            is_inside |= (np.abs(local_points_m) < half_extent_m).all(axis=1)
        result = np.zeros_like(mask)
        result[mask] = is_inside
        return result


def find_enclosed_parts(
    mask: np.ndarray, depth_m: np.ndarray, background_depth_m: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the holes of `mask` [H, W] that show a part of the enclosing object, not the background behind it.

    Such a pixel's `depth_m` [H, W] is less than `background_depth_m`, and not much more than that of the mask.
    Return their rows [P] and columns [P], and the column [P] of the nearest masked pixel to the left of each.
    """
    is_candidate = ~mask & (depth_m < (1 - SAME_DEPTH_TOLERANCE) * background_depth_m)
    if is_candidate.any():
        is_candidate &= find_mask_holes(mask)
    rows, columns = np.nonzero(is_candidate)
    if len(rows) == 0:
        return rows, columns, columns
    last_column = mask.shape[1] - 1
    left_columns = _find_previous_masked_columns(mask)[rows, columns]
    right_columns = last_column - _find_previous_masked_columns(mask[:, ::-1])[rows, last_column - columns]
    border_depths_m = np.maximum(depth_m[rows, left_columns], depth_m[rows, right_columns])
    is_part = depth_m[rows, columns] < border_depths_m + MAX_PART_DEPTH_STEP_M
    return rows[is_part], columns[is_part], left_columns[is_part]


def _find_previous_masked_columns(mask: np.ndarray) -> np.ndarray:
    """Return, for each pixel [H, W], the last column up to its own in which `mask` [H, W] is true."""
    return np.maximum.accumulate(mask * np.arange(mask.shape[1]), axis=1)


def _mask_enclosed_parts(view: WorldView, static_depth_m: np.ndarray) -> WorldView:
    """Give the parts of traffic in `view` that have a wrong tag the class and the instance of what encloses them."""
    mask = compute_dynamic_mask(view.semantics)
    rows, columns, source_columns = find_enclosed_parts(mask, view.depth, static_depth_m)
    if len(rows) == 0:
        return view

    def fill_parts(image: np.ndarray) -> np.ndarray:
        filled_image = image.copy()
        filled_image[rows, columns] = image[rows, source_columns]
        return filled_image

    instances = None if view.instances is None else fill_parts(view.instances)
    return replace(view, semantics=fill_parts(view.semantics), instances=instances)


def _label_as_scenery(view: WorldView, mask: np.ndarray) -> WorldView:
    instances = None if view.instances is None else np.where(mask, 0, view.instances)
    return replace(view, semantics=np.where(mask, SCENERY_CLASS_ID, view.semantics), instances=instances)
