"""Finds the vehicles and pedestrians that are visible in a frame."""

import carla
import numpy as np

from carla_capture.client.conversions import convert_transform_to_pose, convert_vector_to_tuple
from dynafill.geometry.projection import unproject_pixels
from dynafill.recording.labels import PEDESTRIAN, VEHICLE, compute_dynamic_mask
from dynafill.recording.poses import BODY_FROM_OPTICAL, convert_pose_to_matrix
from dynafill.recording.schema import ACTOR_DTYPE, WorldView

BOX_MARGIN_M = 0.25  # mirrors and limbs extend beyond an actor's bounding box
CLASS_IDS = {"vehicle": VEHICLE, "walker": PEDESTRIAN}  # by the first part of a blueprint's id


class VisibleActorFinder:
    """Tests the actors of `world` except `ego`, and `parked_vehicles`, against a camera with intrinsics `K` [3, 3]."""

    def __init__(
        self, world: carla.World, ego: carla.Actor, parked_vehicles: list[carla.EnvironmentObject], K: np.ndarray
    ) -> None:
        actors = [actor for actor in world.get_actors() if actor.id != ego.id and _get_category(actor) in CLASS_IDS]
        self._moving_rows = _build_moving_rows(actors)
        self._parked_rows = _build_parked_rows(parked_vehicles)
        self.K = K
        self._tan_half_fov = K[0, 2] / K[0, 0]  # cx / fx

    def find_visible_actors(self, snapshot: carla.WorldSnapshot, view: WorldView) -> np.ndarray:
        """Return the `ACTOR_DTYPE` rows, as of `snapshot`, whose box contains at least one dynamic pixel of `view`."""
        states = [snapshot.find(actor_id) for actor_id in self._moving_rows["id"].tolist()]
        moving_rows = self._moving_rows[np.array([state is not None for state in states], bool)]
        states = [state for state in states if state is not None]
        if states:
            moving_rows["pose"] = [convert_transform_to_pose(state.get_transform()) for state in states]
        rows = np.concatenate([moving_rows, self._parked_rows])

        visible_indices = self._find_occupied_boxes(rows, view)
        for index in visible_indices:
            if index < len(states):  # a parked vehicle has no state
                rows["velocity"][index] = convert_vector_to_tuple(states[index].get_velocity())
        return rows[visible_indices]

    def _find_occupied_boxes(self, rows: np.ndarray, view: WorldView) -> list[int]:
        """Return the indices of the `rows` whose box contains a dynamic pixel of `view`."""
        points_m, depths_m = self._unproject_dynamic_pixels(view)  # [P, 3], [P]

        camera_from_world = np.linalg.inv(convert_pose_to_matrix(view.pose) @ BODY_FROM_OPTICAL)  # [4, 4]
        camera_from_actor = camera_from_world @ convert_pose_to_matrix(rows["pose"])  # [N, 4, 4]
        rotations = camera_from_actor[:, :3, :3]  # [N, 3, 3]
        box_centers_m, box_extents_m = np.split(rows["box"], 2, axis=1)  # [N, 3] each, in the actor's axes
        extents_m = box_extents_m + BOX_MARGIN_M  # [N, 3]
        rotated_centers_m = (rotations @ box_centers_m[..., None])[..., 0]  # [N, 3]
        centers_m = camera_from_actor[:, :3, 3] + rotated_centers_m  # [N, 3], in the camera's axes

        # Broad phase: each box's bounding sphere must be near the frustum, and have points in its range of depth.
        radii_m = np.linalg.norm(extents_m, axis=1)  # [N]
        center_x_m, _, center_z_m = centers_m.T
        start_indices = depths_m.searchsorted(center_z_m - radii_m)
        stop_indices = depths_m.searchsorted(center_z_m + radii_m)
        is_near_frustum = np.abs(center_x_m) - 2 * radii_m < self._tan_half_fov * center_z_m
        candidate_indices = np.flatnonzero(is_near_frustum & (stop_indices > start_indices))

        occupied_indices = []
        for index in candidate_indices.tolist():
            nearby_points_m = points_m[start_indices[index] : stop_indices[index]]
            local_points_m = (nearby_points_m - centers_m[index]) @ rotations[index]
            is_inside = (np.abs(local_points_m) < extents_m[index]).all(axis=1)
            if is_inside.any():
                occupied_indices.append(index)
        return occupied_indices

    def _unproject_dynamic_pixels(self, view: WorldView) -> tuple[np.ndarray, np.ndarray]:
        """Return the points [P, 3] of the vehicles and pedestrians in `view`, and their depths [P], nearest first."""
        rows, columns = np.nonzero(compute_dynamic_mask(view.semantics))
        depths_m = view.depth[rows, columns]
        order = depths_m.argsort()
        sorted_depths_m = depths_m[order]
        pixel_centers = np.column_stack([columns[order], rows[order]]) + 0.5  # [P, 2], in CARLA's convention
        return unproject_pixels(pixel_centers, sorted_depths_m, self.K), sorted_depths_m


def _get_category(actor: carla.Actor) -> str:
    return actor.type_id.partition(".")[0]


def _build_moving_rows(actors: list[carla.Actor]) -> np.ndarray:
    rows = np.zeros(len(actors), ACTOR_DTYPE)
    for index, actor in enumerate(actors):
        box = actor.bounding_box
        rows["id"][index] = actor.id
        rows["class"][index] = CLASS_IDS[_get_category(actor)]
        rows["box"][index] = convert_vector_to_tuple(box.location) + convert_vector_to_tuple(box.extent)
    return rows


def _build_parked_rows(vehicles: list[carla.EnvironmentObject]) -> np.ndarray:
    rows = np.zeros(len(vehicles), ACTOR_DTYPE)
    for index, vehicle in enumerate(vehicles):
        box = vehicle.bounding_box  # in world coordinates, so its center is the actor's origin
        rows["id"][index] = vehicle.id
        rows["class"][index] = VEHICLE
        rows["pose"][index] = convert_transform_to_pose(carla.Transform(box.location, box.rotation))
        rows["box"][index] = (0, 0, 0, *convert_vector_to_tuple(box.extent))
    return rows
