"""Tells a drift that a collision caused from one that the physics caused."""

import math

import carla

COLLISION_BLUEPRINT = "sensor.other.collision"
COLLISION_EFFECT_S = 2.0  # for this long after a contact, a drift is attributed to it


class CollisionMonitor:
    """Listens to a collision sensor on `ego` in `world`."""

    def __init__(self, world: carla.World, ego: carla.Actor) -> None:
        self._collision_time_s = -math.inf
        blueprint = world.get_blueprint_library().find(COLLISION_BLUEPRINT)
        self._sensor = world.spawn_actor(blueprint, carla.Transform(), attach_to=ego)
        self._sensor.listen(self._record_collision)

    def has_recent_collision(self, time_s: float) -> bool:
        """Return whether the ego has touched anything since `COLLISION_EFFECT_S` before the simulated `time_s`."""
        return time_s - self._collision_time_s < COLLISION_EFFECT_S

    def destroy_sensor(self) -> None:
        """Unsubscribe, and remove the sensor from the world."""
        self._sensor.stop()
        self._sensor.destroy()

    def _record_collision(self, event: carla.CollisionEvent) -> None:
        self._collision_time_s = event.timestamp
