"""The instance segmentation camera, and the conversion of its codes to the ids of `actors/`.

CARLA 0.9.16 encodes the low 16 bits of a spawned actor's id. A parked vehicle, and any actor in an earlier release, has
an internal id of the engine instead. No call returns that id, and all instances of an instanced mesh share it. So each
pixel goes to the nearest actor's box, and the code decides between boxes that are close to each other.
"""

from dataclasses import replace

import numpy as np

from carla_capture.client.sensors.camera import CameraSpec
from dynafill.geometry.camera import HALF_PIXEL_OFFSET
from dynafill.geometry.projection import transform_points, unproject_pixels
from dynafill.recording.labels import Release, compute_dynamic_mask
from dynafill.recording.poses import BODY_FROM_OPTICAL, convert_pose_to_matrix
from dynafill.recording.schema import WorldView

CODE_MASK = 0xFFFF
MAX_BOX_DISTANCE_M = 0.5  # mirrors and limbs extend beyond an actor's bounding box
CODE_MATCH_BONUS_M = 2.0  # subtracted from the distance to the box whose actor has the pixel's code


def decode_instance_codes(bgra: np.ndarray) -> np.ndarray:
    """Return the uint16 codes [H, W] of `bgra` [H, W, 4], whose high byte is blue and whose low byte is green."""
    return bgra.view(">u2")[..., 0].astype(np.uint16)


def resolve_instance_ids(view: WorldView, actors: np.ndarray, K: np.ndarray) -> WorldView:
    """Return `view` with the codes in its `instances` replaced by the ids of `actors`, which are `ACTOR_DTYPE` rows.

    `K` [3, 3] is in CARLA's convention. A pixel outside the mask, or near no actor, gets 0.
    """
    if view.instances is None:
        return view
    rows, columns = np.nonzero(compute_dynamic_mask(view.semantics))
    codes = view.instances[rows, columns]  # [P]
    pixels = np.column_stack([columns, rows])  # [P, 2]
    points_m = unproject_pixels(pixels, view.depth[rows, columns], K - HALF_PIXEL_OFFSET)  # [P, 3]
    world_from_camera = convert_pose_to_matrix(view.pose) @ BODY_FROM_OPTICAL
    actor_from_camera = np.linalg.inv(convert_pose_to_matrix(actors["pose"])) @ world_from_camera  # [A, 4, 4]

    actor_ids = np.zeros(len(codes), np.uint64)  # [P]
    lowest_costs_m = np.full(len(codes), MAX_BOX_DISTANCE_M)  # [P]
    for actor_id, box_m, transform in zip(actors["id"], actors["box"], actor_from_camera):
        distances_m = _compute_box_distances_m(transform_points(points_m, transform), box_m)
        costs_m = distances_m - CODE_MATCH_BONUS_M * (codes == actor_id & CODE_MASK)
        actor_ids[costs_m < lowest_costs_m] = actor_id
        np.minimum(lowest_costs_m, costs_m, out=lowest_costs_m)

    instances = np.zeros(view.instances.shape, np.uint64)
    instances[rows, columns] = actor_ids
    return replace(view, instances=instances)


def _compute_box_distances_m(points_m: np.ndarray, box_m: np.ndarray) -> np.ndarray:
    """Return how far each of `points_m` [P, 3] is outside `box_m` [6] on its farthest axis, or 0 if it is inside."""
    center_m, half_extent_m = box_m.reshape(2, 3)
    x_m, y_m, z_m = (np.abs(points_m - center_m) - half_extent_m).T
    return np.maximum(np.maximum(x_m, y_m), z_m.clip(0))


def _decode_images(bgra: np.ndarray, _release: Release) -> dict[str, np.ndarray]:
    return {"instances": decode_instance_codes(bgra)}


INSTANCE_CAMERA = CameraSpec("instance_segmentation", _decode_images)
