"""Exercises the real Traffic Manager. It keeps process-wide state, so tests call this module in a child process."""

import time

import carla

from carla_capture.client.traffic_watchdog import wake_traffic_manager
from carla_capture.system.network import find_free_port


def measure_first_throttles(port):
    """Return the throttle of a car's first tick on autopilot, without and with `wake_traffic_manager` before it.

    That tick precedes the manager's step, unless something else has made the manager step.
    """
    client = carla.Client("127.0.0.1", port, worker_threads=1)
    client.set_timeout(60)
    client.get_world().apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    world = client.reload_world(False)
    manager = client.get_trafficmanager(find_free_port())
    manager.set_synchronous_mode(True)
    blueprint = world.get_blueprint_library().find("vehicle.tesla.model3")
    throttles = []
    for is_woken, transform in zip((False, True), world.get_map().get_spawn_points()[::20]):
        car = world.spawn_actor(blueprint, transform)
        for _ in range(3):
            world.tick()
        car.set_autopilot(True, manager.get_port())
        if is_woken:
            wake_traffic_manager(manager.get_port())
        time.sleep(1)
        world.tick()
        throttles.append(car.get_control().throttle)
    manager.shut_down()
    return throttles
