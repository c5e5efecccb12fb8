"""Runs capture's traffic. The Traffic Manager has process-wide state, so tests call this module in a subprocess."""

from typing import NamedTuple

import carla
import numpy as np

from carla_capture.client.conversions import convert_pose_to_transform, convert_transform_to_pose
from carla_capture.client.traffic import TrafficController
from carla_capture.client.worlds import DynamicWorld
from carla_capture.system.network import ServerAddress
from carla_capture.system.network_namespace import acquire_namespace_capabilities
from dynafill.recording.labels import CURRENT_RELEASE
from tests.support.townsim import connect_client, spawn_actor

SAMPLE_INTERVAL_TICKS = 10
DRIVE_TIMEOUT_S = 240


class TrafficTrace(NamedTuple):
    """What happened in a drive, sampled every `SAMPLE_INTERVAL_TICKS`."""

    ego_id: int
    type_ids: dict  # by actor id
    poses: list  # for each sample, the pose [6] of each vehicle and walker by id
    ego_speed_limits_kmh: list


def trace_traffic(port, cache_directory, xodr, spawn_plan, tick_count):
    """Load `xodr` on the server at `port`, and drive `spawn_plan` without rendering, with the ego as the camera.

    As in a capture, recording pauses once the ego has been stationary for 3 s.
    """
    acquire_namespace_capabilities()
    client = connect_client(port, worker_threads=1)
    client.set_files_base_folder(str(cache_directory))
    world = client.generate_opendrive_world(xodr, carla.OpendriveGenerationParameters(), False)
    traffic = TrafficController(client, world, spawn_plan.seed)
    ego = spawn_actor(world, "vehicle.tesla.model3", convert_pose_to_transform(spawn_plan.ego_pose), role_name="hero")
    traffic.spawn_traffic(spawn_plan, ego)
    traffic.tick_world()
    traffic.start_autopilot(spawn_plan.waypoints)

    trace = TrafficTrace(ego.id, {}, [], [])
    stationary_tick_count = 0
    for tick_index in range(tick_count):
        traffic.tick_world()
        if tick_index % SAMPLE_INTERVAL_TICKS == 0:
            actors = [actor for actor in world.get_actors() if actor.type_id.startswith(("vehicle.", "walker."))]
            trace.type_ids.update({actor.id: actor.type_id for actor in actors})
            trace.poses.append({actor.id: convert_transform_to_pose(actor.get_transform()) for actor in actors})
            trace.ego_speed_limits_kmh.append(ego.get_speed_limit())
        stationary_tick_count = 0 if ego.get_velocity().length() > 0.1 else stationary_tick_count + 1
        ego_pose = convert_transform_to_pose(ego.get_transform())
        traffic.update_traffic(world.get_snapshot(), ego_pose, is_recording=stationary_tick_count < 60)
    traffic.destroy_actors()
    return trace


def observe_replacement(port, cache_directory, xodr, spawn_plan, config):
    """Destroy the one vehicle of `spawn_plan` during a drive, and move its replacement in front of the ego.

    Return the replacement's id, and the ids of the visible actors of the next frame.
    """
    dynamic_world = DynamicWorld(ServerAddress("127.0.0.1", port))
    dynamic_world.client.set_files_base_folder(str(cache_directory))
    dynamic_world.load_map(None, xodr, CURRENT_RELEASE, has_vegetation=True, tick_timeout_s=DRIVE_TIMEOUT_S)
    dynamic_world.prepare_world(spawn_plan.seed)
    dynamic_world.spawn_actors(spawn_plan, config, {"ClearNoon": 1000})

    def simulate_frames(frame_count):
        _, frame = [dynamic_world.simulate_frame("ClearNoon").compute() for _ in range(frame_count)][-1]
        vehicles = dynamic_world.world.get_actors().filter("vehicle.*")
        (vehicle,) = [vehicle for vehicle in vehicles if vehicle.attributes["role_name"] != "hero"]
        return frame, vehicle

    _, original = simulate_frames(1)
    original.destroy()
    frame, replacement = simulate_frames(7)
    replacement.set_transform(convert_pose_to_transform(frame.ego_pose + (10, 0, 0, 0, 0, 0)))
    frame, _ = simulate_frames(1)
    dynamic_world.end_episode()
    return replacement.id, frame.visible_actors["id"].tolist()


def get_actor_poses(trace, actor_id):
    """Return the poses [N, 6] of `actor_id` in the samples of `trace` that have it."""
    return np.array([poses[actor_id] for poses in trace.poses if actor_id in poses])
