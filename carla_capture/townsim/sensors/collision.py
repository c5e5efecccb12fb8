"""The collision sensor. Nothing collides in townsim, so it reports only the contacts that a fault injects."""

from collections.abc import Iterator
from typing import Self

import msgpack
import numpy as np

from carla_capture.townsim.protocol import ActorDescription, ActorMessage, BoundingBoxMessage, SensorReading
from carla_capture.townsim.sensors.base import SimulatedSensor

ZERO_VECTOR = (0.0, 0.0, 0.0)
EMPTY_BOX = BoundingBoxMessage(ZERO_VECTOR, ZERO_VECTOR, ZERO_VECTOR)
OBSTACLE = ActorMessage(0, 0, ActorDescription(0, "static.unknown", []), EMPTY_BOX, b"", b"")  # scenery has the id 0
IMPULSE_N_S = (0.0, 100.0, 0.0)


class SimulatedCollisionSensor(SimulatedSensor):
    """Sends one event after `has_contact` has been set."""

    has_contact = False

    @classmethod
    def read_sensors(cls, sensors: list[Self], frame: int) -> Iterator[SensorReading]:
        """Yield an event at `frame` for each of `sensors` that has a contact."""
        for sensor in sensors:
            if not sensor.has_contact:
                continue
            sensor.has_contact = False
            world = sensor.context.world
            parent = world.actors[sensor.actor.parent_id]
            parent_message = ActorMessage(parent.id, parent.parent_id, parent.description, EMPTY_BOX, b"", b"")
            data = np.frombuffer(msgpack.packb([parent_message, OBSTACLE, IMPULSE_N_S]) or b"", np.uint8)
            yield SensorReading(sensor.actor.id, frame, world.time_s, world.get_world_pose(sensor.actor), data)
