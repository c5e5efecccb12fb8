"""One load of a map: its world, its sensors and its faults."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from carla_capture.townsim import protocol
from carla_capture.townsim.faults.camera_faults import CameraFaultInjector
from carla_capture.townsim.faults.proxy_faults import ProxyFaultInjector
from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType
from carla_capture.townsim.faults.traffic_faults import TrafficFaultInjector
from carla_capture.townsim.faults.vehicle_faults import VehicleFaultInjector
from carla_capture.townsim.sensors.base import SensorContext, SimulatedSensor
from carla_capture.townsim.sensors.collision import SimulatedCollisionSensor
from carla_capture.townsim.sensors.registry import SENSORS
from carla_capture.townsim.server.map_objects import MapObjects
from carla_capture.townsim.server.stream_server import StreamServer
from carla_capture.townsim.simulation.snapshot import encode_actor_records
from carla_capture.townsim.simulation.world import Actor, World
from dynafill.recording.poses import POSITION

EPISODE_ID_BIT_COUNT = 56
MAP_ORIGIN = (0, 0, 0)  # CARLA shifts it only for its large maps
LAYERED_MAP_SUFFIX = "_Opt"  # of a map whose parked cars and plants can be unloaded
CONTACT_SHIFT_M = (0.02, 0.0, 0.0)


class Episode:
    """Advances `world`, which is the map `map_name`, with the faults in `faults`, and publishes it on `streams`."""

    def __init__(self, map_name: str, world: World, faults: FaultSchedule, streams: StreamServer) -> None:
        self.id = secrets.randbits(EPISODE_ID_BIT_COUNT)
        self.map_name = map_name
        self.world = world
        self.sensors: dict[int, SimulatedSensor] = {}  # by actor id
        self.map_objects = MapObjects(world, has_layers=map_name.endswith(LAYERED_MAP_SUFFIX))
        self._streams = streams
        self._faults = faults
        self._proxy_faults = ProxyFaultInjector(world, faults)
        self._vehicle_faults = VehicleFaultInjector(world, faults)
        self._traffic_faults = TrafficFaultInjector(world, faults)
        self._sensor_context = SensorContext(world, CameraFaultInjector(faults))
        self._is_first_tick = True

    def spawn_actor(self, description: protocol.ActorDescription, pose: np.ndarray, parent_id: int) -> Actor:
        """Add an actor of `description` at `pose` [6] relative to `parent_id`, with its sensor if it is one."""
        actor = self.world.spawn_actor(description, pose, parent_id)
        if actor.type_id in SENSORS:
            try:
                self.sensors[actor.id] = SENSORS[actor.type_id].create_sensor(actor, self._sensor_context)
            except Exception:
                self.world.destroy_actor(actor.id)
                raise
        return actor

    def destroy_actor(self, actor_id: int) -> None:
        """Remove the actor `actor_id`, with its sensor if it is one."""
        self.world.destroy_actor(actor_id)
        self.sensors.pop(actor_id, None)

    def run_tick(self, frame: int, time_step_s: float, *, are_sensors_enabled: bool) -> None:
        """Advance by `time_step_s` to `frame`, and send the snapshot and, if `are_sensors_enabled`, the readings."""
        self._vehicle_faults.inject_faults(time_step_s)
        self._traffic_faults.inject_faults(time_step_s)
        self._inject_contact()
        self.world.advance_time(time_step_s)
        proxy_overrides = self._proxy_faults.compute_overrides(self.map_objects.ghost_car_indices)
        self._sensor_context.camera_faults.proxy_overrides = proxy_overrides
        # A client's tick ends when the snapshot arrives. As on CARLA, the sensors have been read by then.
        readings = list(self._read_due_sensors(frame, time_step_s)) if are_sensors_enabled else []
        self._send_snapshot(frame, time_step_s)
        for reading in readings:
            sensor = self.sensors[reading.actor_id]
            sensor.deliver_reading(reading, partial(self._send_reading, sensor))

    def _inject_contact(self) -> None:
        ego_id = self.world.ego_id
        if ego_id is None or not self._faults.is_triggered(FaultType.CONTACT):
            return
        self.world.get_body(ego_id)["pose"][POSITION] += CONTACT_SHIFT_M
        for sensor in self.sensors.values():
            if isinstance(sensor, SimulatedCollisionSensor) and sensor.actor.parent_id == ego_id:
                sensor.has_contact = True

    def _read_due_sensors(self, frame: int, time_step_s: float) -> Iterator[protocol.SensorReading]:
        sensors_by_class: dict[type[SimulatedSensor], list[SimulatedSensor]] = defaultdict(list)
        for actor_id, sensor in self.sensors.items():
            is_due = sensor.advance_timer(time_step_s)
            if is_due and self._streams.has_subscriber(actor_id):
                sensors_by_class[type(sensor)].append(sensor)
        for sensor_class, sensors in sensors_by_class.items():
            yield from sensor_class.read_sensors(sensors, frame)

    def _send_snapshot(self, frame: int, time_step_s: float) -> None:
        has_map_changed = self._is_first_tick
        self._is_first_tick = False
        header = protocol.pack_sensor_header(protocol.WORLD_SENSOR_TYPE, frame, self.world.time_s, np.zeros(6))
        header += protocol.EPISODE_HEADER.pack(self.id, time.monotonic(), time_step_s, *MAP_ORIGIN, has_map_changed)
        self._streams.send_message(protocol.WORLD_STREAM_ID, header, encode_actor_records(self.world))

    def _send_reading(self, sensor: SimulatedSensor, reading: protocol.SensorReading) -> None:
        wire_type = SENSORS[sensor.actor.type_id].wire_type
        header = protocol.pack_sensor_header(wire_type, reading.frame, reading.time_s, reading.pose)
        payload = reading.data.reshape(-1).view(np.uint8).data
        self._streams.send_message(reading.actor_id, header + sensor.pack_data_header(), payload)
