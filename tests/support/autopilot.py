"""Drives one car with the real Traffic Manager. The function is in its own module so that a subprocess can run it."""

import carla
import numpy as np

from carla_capture.client.traffic_watchdog import TrafficManagerWatchdog
from carla_capture.system.network import find_free_port
from tests.support.townsim import connect_client, spawn_actor


def drive_with_autopilot(port, xodr, route, tick_count):
    """Load `xodr` on the server at `port`, drive `route` by its waypoints, and return the position after each tick."""
    client = connect_client(port, worker_threads=1)
    world = client.generate_opendrive_world(xodr, carla.OpendriveGenerationParameters(), False)
    traffic_manager = client.get_trafficmanager(find_free_port())
    traffic_manager.set_synchronous_mode(True)
    # On a busy machine, the Traffic Manager can miss its signal, and a plain `world.tick()` then blocks forever.
    watchdog = TrafficManagerWatchdog(world, traffic_manager.get_port())

    start_location = carla.Location(*route.points[0].tolist())
    start_rotation = carla.Rotation(yaw=float(np.degrees(route.yaw_rad[0])))
    ego = spawn_actor(world, "vehicle.tesla.model3", carla.Transform(start_location, start_rotation))
    watchdog.tick_world()  # The Traffic Manager drops a vehicle that is missing from its latest snapshot.
    ego.set_autopilot(True, traffic_manager.get_port())
    traffic_manager.auto_lane_change(ego, False)
    traffic_manager.set_path(ego, [carla.Location(*point) for point in route.waypoints.tolist()])

    positions = []
    for _ in range(tick_count):
        watchdog.tick_world()
        location = ego.get_location()
        positions.append((location.x, location.y, location.z))
    traffic_manager.shut_down()
    return np.array(positions)
