"""Uses townsim through the real CARLA client."""

import carla

CLIENT_TIMEOUT_S = 120
TIME_STEP_S = 0.05


def connect_client(port, **client_options):
    """Return a client of the local server on `port`, which is switched to synchronous mode."""
    client = carla.Client("127.0.0.1", port, **client_options)
    client.set_timeout(CLIENT_TIMEOUT_S)
    client.get_world().apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=TIME_STEP_S))
    return client


def spawn_actor(world, blueprint_id, transform, attach_to=None, **attributes):
    """Spawn `blueprint_id` with `attributes` at `transform`."""
    blueprint = world.get_blueprint_library().find(blueprint_id)
    for name, value in attributes.items():
        blueprint.set_attribute(name, str(value))
    return world.spawn_actor(blueprint, transform, attach_to=attach_to)


def get_lane_transform(world, distance_m, height_m=0.0, pitch_deg=0.0):
    """Return the transform that is `distance_m` ahead of the first spawn point."""
    start = world.get_map().get_spawn_points()[0]
    location = start.location + start.get_forward_vector() * distance_m
    rotation = carla.Rotation(yaw=start.rotation.yaw, pitch=pitch_deg)
    return carla.Transform(carla.Location(location.x, location.y, height_m), rotation)


def run_ticks(world, tick_count):
    """Advance `world` by `tick_count` ticks."""
    for _ in range(tick_count):
        world.tick()
