"""Collects the movable objects that can affect a sensor's view, and renders them with the town."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from carla_capture.townsim.faults.proxy_faults import ProxyOverrides
from carla_capture.townsim.render.renderer import CameraSettings
from carla_capture.townsim.render.triangle_buffer import MeshInstance
from carla_capture.townsim.scene.mesh import find_colored_triangles
from carla_capture.townsim.scene.pedestrians import GAIT_PHASE_COUNT, STRIDE_LENGTH_M, get_pedestrian_mesh
from carla_capture.townsim.scene.props import get_traffic_light_mesh
from carla_capture.townsim.scene.vehicles import HEADLIGHT_COLOR, TAILLIGHT_COLOR, get_vehicle_mesh
from carla_capture.townsim.simulation.blueprints import PERSON_ID_BY_BLUEPRINT
from carla_capture.townsim.simulation.world import World
from dynafill.recording.poses import POSITION, convert_pose_to_matrix

MAX_DRAW_DISTANCE_M = 160.0  # where a car is about one pixel wide
MAX_SHADOW_LENGTH_M = 15.0  # an object this far behind the camera can still cast a shadow into the view

INSTANCE_CODE_MASK = 0xFFFF
# On CARLA, the code of a parked car is unrelated to its id, and all instances of one mesh have the same.
PARKED_CAR_CODE = 0xC000

POSITION_LAMPS = 0b001  # the flags of `carla.VehicleLightState`
BEAM_LAMPS = 0b110
LAMP_EMISSION = 2.5

type PoseFilter = Callable[[np.ndarray], Iterator[tuple[int, np.ndarray]]]


def render_view(
    world: World, world_from_body: np.ndarray, camera: CameraSettings, exposure: float, overrides: ProxyOverrides
) -> np.ndarray:
    """Render `world` from the camera pose `world_from_body` [4, 4], with the meshes that `overrides` selects.

    Returns the RGB, depth and tag images, uint8 [3, H, W, 4], of the size in `camera`. `exposure` scales the RGB.
    """
    surface = world.town.road_surface
    position = world_from_body[None, :3, 3]  # [1, 3]
    road_height_m = surface.get_heights_m(position, surface.find_nearest_indices(position))[0]
    instances = _collect_instances(world, partial(_cull_poses, world_from_body, MAX_SHADOW_LENGTH_M), overrides)
    world_from_lit_vehicle = _find_nearest_beams(world, position[0])
    return world.town.renderer.render_images(
        instances, world.weather, world_from_body, camera, road_height_m, exposure, world_from_lit_vehicle
    )


def measure_ranges_m(world: World, world_from_body: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the range [R] into `world`, or infinity, along `directions` [R, 3] from `world_from_body` [4, 4]."""
    instances = _collect_instances(world, partial(_cull_poses, world_from_body, np.inf), ProxyOverrides())
    return world.town.renderer.measure_ranges_m(instances, world_from_body, directions)


def _collect_instances(world: World, cull_poses: PoseFilter, overrides: ProxyOverrides) -> list[MeshInstance]:
    return [
        *world.extra_scenery,
        *_collect_traffic_lights(world, cull_poses),
        *_collect_parked_cars(world, cull_poses, overrides),
        *_collect_actors(world, cull_poses, overrides),
    ]


def _find_nearest_beams(world: World, position_m: np.ndarray) -> np.ndarray | None:
    """Return the matrix [4, 4] of the vehicle nearest to `position_m` [3] that has its beams on, if there is one."""
    poses = [world.get_world_pose(actor) for actor in world.actors.values() if actor.lamp_flags & BEAM_LAMPS]
    if not poses:
        return None
    return convert_pose_to_matrix(min(poses, key=lambda pose: np.linalg.norm(pose[POSITION] - position_m)))


@cache
def _get_lit_vehicle_mesh(blueprint_id: str, color: int) -> np.ndarray:
    mesh = get_vehicle_mesh(blueprint_id, color).copy()
    is_lamp = find_colored_triangles(mesh, HEADLIGHT_COLOR) | find_colored_triangles(mesh, TAILLIGHT_COLOR)
    mesh["emission"][is_lamp] = LAMP_EMISSION
    return mesh


def _cull_poses(
    world_from_body: np.ndarray, max_behind_m: float, poses: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Return the index and the matrix [4, 4] of each of `poses` [N, 6] that is in range, up to `max_behind_m` back."""
    offsets_m = poses[:, POSITION] - world_from_body[:3, 3]
    forward_vector = world_from_body[:3, 0]
    is_ahead = offsets_m @ forward_vector > -max_behind_m
    is_in_range = np.linalg.norm(offsets_m, axis=1) < MAX_DRAW_DISTANCE_M
    indices = np.flatnonzero(is_ahead & is_in_range)
    return zip(indices.tolist(), convert_pose_to_matrix(poses[indices]))


def _collect_traffic_lights(world: World, cull_poses: PoseFilter) -> Iterator[MeshInstance]:
    lights = world.traffic_lights
    for index, world_from_light in cull_poses(lights.layout.poses):
        yield MeshInstance(get_traffic_light_mesh(lights.states[index]), world_from_light)


def _collect_parked_cars(world: World, cull_poses: PoseFilter, overrides: ProxyOverrides) -> Iterator[MeshInstance]:
    cars = world.town.scene.parked_cars
    poses = np.reshape([car.pose for car in cars], (-1, 6))
    for index, world_from_car in cull_poses(poses):
        if index in overrides.shown_car_indices or index not in world.hidden_parked_car_indices:
            mesh = get_vehicle_mesh(cars[index].blueprint_id, cars[index].color)
            yield MeshInstance(mesh, world_from_car, PARKED_CAR_CODE)


def _collect_actors(world: World, cull_poses: PoseFilter, overrides: ProxyOverrides) -> Iterator[MeshInstance]:
    actors = list(world.actors.values())
    bodies = world.bodies
    for index, world_from_actor in cull_poses(bodies["pose"]):
        actor = actors[index]
        if bodies["is_vehicle"][index]:
            is_lit = actor.lamp_flags & (POSITION_LAMPS | BEAM_LAMPS)
            get_mesh = _get_lit_vehicle_mesh if is_lit else get_vehicle_mesh
            mesh = get_mesh(actor.type_id, actor.color)
            yield MeshInstance(overrides.clip_mesh(actor.id, mesh), world_from_actor, actor.id & INSTANCE_CODE_MASK)
        elif bodies["is_walker"][index]:
            stride_count = bodies["traveled_m"][index] / STRIDE_LENGTH_M
            gait_phase = int(stride_count * GAIT_PHASE_COUNT) % GAIT_PHASE_COUNT
            world_from_actor[2, 3] -= bodies["half_extent_m"][index, 2]  # the origin of the mesh is at its feet
            mesh = get_pedestrian_mesh(PERSON_ID_BY_BLUEPRINT[actor.type_id], gait_phase)
            yield MeshInstance(overrides.clip_mesh(actor.id, mesh), world_from_actor, actor.id & INSTANCE_CODE_MASK)
