"""Imitates the movable meshes of CARLA's maps, which are actors with physics that walkers and vehicles can push."""

import numpy as np

from carla_capture.townsim.protocol import ActorDescription
from carla_capture.townsim.render.triangle_buffer import MeshInstance
from carla_capture.townsim.scene.mesh import Material
from carla_capture.townsim.scene.primitives import create_box
from carla_capture.townsim.scene.road_surface import CURB_HEIGHT_M
from carla_capture.townsim.simulation.world import World
from dynafill.recording.labels import Tag
from dynafill.recording.poses import POSITION, convert_pose_to_matrix
from town_graphs.opendrive.lane_types import LaneType

PROP_DESCRIPTION = ActorDescription(0, "static.prop.mesh", [])
PROP_CORNERS_M = ((-0.3, -0.3, 0), (0.3, 0.3, 1.1))  # a bin
PROP_COLOR = 0x2F5A3A
OUTWARD_OFFSET_FRACTION = 0.3  # of a sidewalk's width, from its center
CONTACT_DISTANCE_M = 0.6  # between the origins, seen from above


class MovableProps:
    """Adds a prop to the middle of each sidewalk of `world`."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._instances: dict[int, MeshInstance] = {}  # by actor id
        mesh = create_box(*PROP_CORNERS_M, Material(Tag.DYNAMIC, PROP_COLOR))
        for sidewalk in world.town.road_map.get_lanes(LaneType.SIDEWALK):
            if sidewalk.is_in_junction:
                continue
            index = len(sidewalk.points) // 2
            outward_offset_m = OUTWARD_OFFSET_FRACTION * sidewalk.width_m[index] * sidewalk.right_vectors[index]
            pose = np.zeros(6)
            pose[POSITION] = sidewalk.points[index] + outward_offset_m + (0, 0, CURB_HEIGHT_M)
            actor = world.spawn_actor(PROP_DESCRIPTION, pose)
            self._instances[actor.id] = MeshInstance(mesh, convert_pose_to_matrix(pose))
        world.extra_scenery += self._instances.values()

    def push_props(self, time_step_s: float) -> None:
        """Move each prop that has physics for `time_step_s`, with the walker or the vehicle that touches it."""
        bodies = self._world.bodies
        is_movable = np.isin(bodies["id"], list(self._instances)) & bodies["is_simulated"]
        prop_indices = np.flatnonzero(is_movable)
        pusher_indices = np.flatnonzero(bodies["is_walker"] | bodies["is_vehicle"])
        positions_m = bodies["pose"][:, :2]  # [actor, 2], a view
        distances_m = np.linalg.norm(positions_m[prop_indices, None] - positions_m[pusher_indices], axis=2)
        for row, column in np.argwhere(distances_m < CONTACT_DISTANCE_M):
            prop = bodies[prop_indices[row]]
            prop["pose"][:2] += bodies["velocity"][pusher_indices[column], :2] * time_step_s
            self._instances[prop["id"]].world_from_mesh[:] = convert_pose_to_matrix(prop["pose"])
