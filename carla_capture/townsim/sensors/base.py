"""The interface of a simulated sensor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from carla_capture.townsim.faults.camera_faults import CameraFaultInjector
from carla_capture.townsim.protocol import AttributeDefinition, AttributeType, SensorReading, define_attribute
from carla_capture.townsim.simulation.world import Actor, World

TIMER_TOLERANCE_S = 1e-6  # for the rounding of summed time steps
SENSOR_TICK_ATTRIBUTE = define_attribute("sensor_tick", AttributeType.FLOAT, 0)


@dataclass(frozen=True)
class SensorContext:
    """The parts of an episode that its sensors use."""

    world: World
    camera_faults: CameraFaultInjector


class SimulatedSensor(ABC):
    """The sensor that belongs to `actor`. The constructor raises `RpcRequestError` if an attribute is out of range."""

    def __init__(self, actor: Actor, context: SensorContext) -> None:
        self.actor = actor
        self.context = context
        self._interval_s = float(actor.description.attribute_values["sensor_tick"])
        self._elapsed_s = 0.0

    def advance_timer(self, time_step_s: float) -> bool:
        """Let `time_step_s` pass, and return whether a reading is due."""
        self._elapsed_s += time_step_s
        is_due = self._elapsed_s > self._interval_s - TIMER_TOLERANCE_S
        if is_due:
            self._elapsed_s = max(0.0, self._elapsed_s - max(self._interval_s, time_step_s))
        return is_due

    @classmethod
    @abstractmethod
    def read_sensors(cls, sensors: list[Self], frame: int) -> Iterator[SensorReading]:
        """Yield the reading at `frame` of each of `sensors`: all due sensors of this class, which may share work."""

    def pack_data_header(self) -> bytes:
        """Return the bytes that CARLA sends between the common sensor header and the data."""
        return b""

    def deliver_reading(self, reading: SensorReading, send_reading: Callable[[SensorReading], None]) -> None:
        """Pass `reading` to `send_reading`. Override it to inject faults."""
        send_reading(reading)


class SimulatedSensorSpec(NamedTuple):
    """A sensor blueprint."""

    wire_type: int  # the index in CARLA's SensorRegistry.h, which selects the client's deserializer
    attributes: list[AttributeDefinition]  # they must include SENSOR_TICK_ATTRIBUTE
    create_sensor: Callable[[Actor, SensorContext], SimulatedSensor]
