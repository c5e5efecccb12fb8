"""Each server's world during a drive. The dynamic world simulates a frame, and the static world replays it."""

from abc import ABC, abstractmethod
from dataclasses import replace

import carla
import numpy as np

from carla_capture.client.actor_visibility import VisibleActorFinder
from carla_capture.client.collisions import CollisionMonitor
from carla_capture.client.conversions import build_pose, convert_pose_to_transform, convert_transform_to_pose
from carla_capture.client.messages import ReplayCommand, SensorFrame, TickRecord
from carla_capture.client.sensors.instance_segmentation import resolve_instance_ids
from carla_capture.client.sensors.rig import SensorRig
from carla_capture.client.simulator import SimulatorClient
from carla_capture.client.traffic import TrafficController
from carla_capture.client.vehicle_fleet import SPAWN_OFFSET
from carla_capture.client.vehicle_lights import VehicleLightSwitch
from carla_capture.config import TICKS_PER_FRAME, CaptureConfig, SyncMode
from carla_capture.errors import SpawnError, WorkerError
from carla_capture.planning.types import SpawnPlan
from carla_capture.reasons import RejectionReason
from carla_capture.system.network import ServerAddress
from carla_capture.system.network_namespace import acquire_namespace_capabilities
from carla_capture.system.worker_process import DeferredResult
from dynafill.recording.poses import compute_carla_intrinsics

EGO_BLUEPRINT = "vehicle.tesla.model3"
EGO_COLOR = "180,184,188"
EGO_SPAWN_OFFSET_FACTORS = (1, 2, 4)  # of `SPAWN_OFFSET`, tried in this order
MIN_MOVING_SPEED_M_S = 0.1
MAX_STATIONARY_FRAMES = 30  # recording pauses once the ego has not moved for this long
SPECTATOR_OFFSET = build_pose(z_m=3.0)
SPECTATOR_INTERVAL_FRAMES = 5
CONTROL_FIELDS = ("throttle", "steer", "brake", "hand_brake", "reverse", "manual_gear_shift", "gear")


class WorldController(SimulatorClient, ABC):
    """What both worlds have: an ego vehicle with its sensors, and traffic lights.

    Call `load_map`, `prepare_world` and `spawn_actors` in this order, and then request frames.
    """

    has_traffic = False

    def __init__(self, address: ServerAddress) -> None:
        super().__init__(address)
        self._has_actors = False
        self._frame_count = 0
        self._is_recording = False
        self._rejection_reason: RejectionReason | None = None

    @abstractmethod
    def prepare_world(self, seed: int) -> None:
        """Set up what must precede the ego. `seed` determines the traffic."""

    def spawn_actors(self, spawn_plan: SpawnPlan, config: CaptureConfig, shutter_speeds: dict[str, float]) -> None:
        """Spawn this world's actors of `spawn_plan`, and the sensors that `config` describes.

        `shutter_speeds` gives the color camera's for each weather, in 1/s.
        """
        self._config = config
        self._shutter_speeds = shutter_speeds
        self._disable_prop_physics()
        self._ego = self._spawn_ego(spawn_plan.ego_pose)
        self._ego_pose = spawn_plan.ego_pose
        self._rig = SensorRig(self.world, self._ego, config, self.release, has_traffic=self.has_traffic)
        self._light_switch = VehicleLightSwitch(self.world, self._ego)
        self._has_actors = True
        self._traffic_lights = sorted(self.world.get_actors().filter("traffic.traffic_light"), key=_get_light_sort_key)
        self._spectator = self.world.get_spectator()

    def end_episode(self) -> None:
        """Destroy the sensors and the actors, and return the server to asynchronous mode."""
        if self._has_actors:
            self._rig.destroy_sensors()
            self._destroy_actors()
        super().end_episode()

    @abstractmethod
    def _destroy_actors(self) -> None:
        """Destroy the vehicles and the walkers."""

    @abstractmethod
    def _tick_server(self) -> int:
        """Advance the server by one tick, and return that tick's id."""

    def _disable_prop_physics(self) -> None:
        """Fix the map's movable props, which the traffic would otherwise push in only one of the worlds."""
        props = self.world.get_actors().filter("static.prop.*")
        self.apply_commands(*[carla.command.SetSimulatePhysics(prop.id, False) for prop in props])

    def _spawn_ego(self, pose: np.ndarray) -> carla.Actor:
        blueprint = self.world.get_blueprint_library().find(EGO_BLUEPRINT)
        blueprint.set_attribute("role_name", "hero")  # otherwise the Traffic Manager may destroy it in a jam
        blueprint.set_attribute("color", EGO_COLOR)
        for factor in EGO_SPAWN_OFFSET_FACTORS:
            ego = self.world.try_spawn_actor(blueprint, convert_pose_to_transform(pose + factor * SPAWN_OFFSET))
            if ego:
                return ego
        x_m, y_m = pose[:2]
        raise SpawnError(f"no room for the ego at ({x_m:.0f}, {y_m:.0f})")

    def _begin_frame(self, weather: str, is_recorded: bool) -> None:
        if weather != self.weather:
            self.set_weather(weather)
        light_commands = self._light_switch.create_commands(weather)
        if light_commands:
            self.client.apply_batch_sync(light_commands)  # which fails only for a vehicle that was just destroyed
        if self._frame_count % SPECTATOR_INTERVAL_FRAMES == 0:  # CARLA streams textures and detail around it
            transform = convert_pose_to_transform(self._ego_pose + SPECTATOR_OFFSET)
            self.apply_commands(carla.command.ApplyTransform(self._spectator.id, transform))
        self._rig.begin_frame(self._shutter_speeds[weather], is_recorded)
        self._frame_count += 1
        self._is_recording = is_recorded
        self._rejection_reason = None

    def _run_tick(self, tick_index: int) -> carla.WorldSnapshot:
        """Run tick `tick_index` of the current frame, wait for its images, and return its snapshot."""
        tick_id = self._tick_server()
        snapshot = self.world.get_snapshot()
        if snapshot.frame != tick_id:
            raise WorkerError(f"it is at tick {snapshot.frame}, expected {tick_id}: is another client using it?")
        ego_snapshot = snapshot.find(self._ego.id)
        if not ego_snapshot:
            raise WorkerError("the ego vehicle no longer exists")
        self._ego_pose = convert_transform_to_pose(ego_snapshot.get_transform())

        # Only the last tick's images are kept, but ticking while images are outstanding can mislabel them.
        has_images = tick_index == TICKS_PER_FRAME - 1 or not self._config.simulator_profile.renders_on_demand
        if self._is_recording and has_images:
            self._rejection_reason = self._rig.receive_images(snapshot)
        return snapshot

    def _get_light_states(self) -> list[int]:
        return [int(light.get_state()) for light in self._traffic_lights]

    def _end_frame(self) -> DeferredResult[SensorFrame]:
        """Return the current frame. Decoding its images is deferred, so that the server can tick meanwhile."""
        frame = SensorFrame(
            ego_pose=self._ego_pose,
            time_s=self.get_time_s(),
            weather=self.weather,
            rejection_reason=self._rejection_reason,
            camera_attributes_json=self._rig.color_attributes_json,
        )
        if not self._is_recording or self._rejection_reason:
            return DeferredResult(lambda: frame)
        raw_data = self._rig.latest_data
        return DeferredResult(lambda: replace(frame, view=raw_data.decode_images(frame.ego_pose)))


class DynamicWorld(WorldController):
    """The world with traffic, whose ego drives on autopilot."""

    has_traffic = True

    def __init__(self, address: ServerAddress) -> None:
        acquire_namespace_capabilities()  # for the Traffic Manager, and before the client starts its threads
        super().__init__(address)

    def prepare_world(self, seed: int) -> None:
        """List the parked vehicles, and start the Traffic Manager with `seed`."""
        self._parked_vehicles = self.find_parked_vehicles()
        self._traffic = TrafficController(self.client, self.world, seed)

    def spawn_actors(self, spawn_plan: SpawnPlan, config: CaptureConfig, shutter_speeds: dict[str, float]) -> None:
        """Spawn the ego with `config` and `shutter_speeds`, and then the traffic of `spawn_plan`."""
        super().spawn_actors(spawn_plan, config, shutter_speeds)
        self._traffic.spawn_traffic(spawn_plan, self._ego)
        has_collisions = config.simulator_profile.has_collisions
        self._collision_monitor = CollisionMonitor(self.world, self._ego) if has_collisions else None
        self._waypoints = spawn_plan.waypoints
        self._is_on_autopilot = False
        self._actor_finder: VisibleActorFinder | None = None
        self._listed_spawn_count = 0  # of the vehicles, when the finder was created
        self._stationary_frame_count = MAX_STATIONARY_FRAMES  # so recording starts when the ego first moves
        self._settling_frames_left = config.simulator_profile.spawn_settling_frames

    def simulate_frame(self, weather: str) -> DeferredResult[tuple[ReplayCommand, SensorFrame]]:
        """Simulate one frame in `weather`. Return the command that replays it, and the frame."""
        if weather != self.weather:
            weather_settling_frames = self._config.simulator_profile.weather_settling_frames
            self._settling_frames_left = max(self._settling_frames_left, weather_settling_frames)
        if not self._is_on_autopilot and self._settling_frames_left <= 1:  # any earlier, it would drive unrecorded
            self._traffic.start_autopilot(self._waypoints)
            self._is_on_autopilot = True
        is_recorded = self._settling_frames_left <= 0 and self._stationary_frame_count < MAX_STATIONARY_FRAMES

        self._begin_frame(weather, is_recorded)
        ticks = []
        for tick_index in range(TICKS_PER_FRAME):
            snapshot = self._run_tick(tick_index)
            self._traffic.update_traffic(snapshot, self._rig.get_camera_pose(snapshot), is_recording=is_recorded)
            ticks.append(TickRecord(self._get_ego_control(), self._ego_pose, self._get_light_states()))

        self._settling_frames_left -= 1
        is_moving = self._is_on_autopilot and self._ego.get_velocity().length() > MIN_MOVING_SPEED_M_S
        self._stationary_frame_count = 0 if is_moving else self._stationary_frame_count + 1
        return self._defer_response(ReplayCommand(ticks, weather, is_recorded), snapshot)

    def _defer_response(
        self, replay_command: ReplayCommand, snapshot: carla.WorldSnapshot
    ) -> DeferredResult[tuple[ReplayCommand, SensorFrame]]:
        # The response is built while the next frame is simulated, so it must not read `self`.
        actor_finder = self._get_actor_finder()
        deferred_frame = self._end_frame()
        stationary_frame_count = self._stationary_frame_count
        collision_monitor = self._collision_monitor

        def build_response() -> tuple[ReplayCommand, SensorFrame]:
            frame = replace(deferred_frame.compute(), stationary_frame_count=stationary_frame_count)
            if collision_monitor:
                frame = replace(frame, has_recent_collision=collision_monitor.has_recent_collision(frame.time_s))
            if frame.view:
                actors = actor_finder.find_visible_actors(snapshot, frame.view)
                view = resolve_instance_ids(frame.view, actors, actor_finder.K)
                frame = replace(frame, view=view, visible_actors=actors)
            return replay_command, frame

        return DeferredResult(build_response)

    def _get_actor_finder(self) -> VisibleActorFinder:
        """Create it on first use after a spawn, because the client lists an actor only after its first tick."""
        if self._actor_finder is None or self._listed_spawn_count != self._traffic.vehicle_spawn_count:
            self._listed_spawn_count = self._traffic.vehicle_spawn_count
            K = compute_carla_intrinsics(*self._config.resolution, self._config.fov_deg)
            self._actor_finder = VisibleActorFinder(self.world, self._ego, self._parked_vehicles, K)
        return self._actor_finder

    def _get_ego_control(self) -> dict[str, float]:
        """Return the control that produced the latest tick. Before that tick, the client has the previous one."""
        control = self._ego.get_control()
        return {name: getattr(control, name) for name in CONTROL_FIELDS}

    def _tick_server(self) -> int:
        return self._traffic.tick_world()

    def _destroy_actors(self) -> None:
        if self._collision_monitor:
            self._collision_monitor.destroy_sensor()
        self._traffic.destroy_actors()


class StaticWorld(WorldController):
    """The world without traffic, whose ego and traffic lights copy the dynamic world's."""

    omitted_layer_mask = int(carla.MapLayer.ParkedVehicles)

    def prepare_world(self, seed: int) -> None:
        """Stop the traffic lights' own cycle. `seed` makes no difference."""
        self.world.freeze_all_traffic_lights(True)

    def spawn_actors(self, spawn_plan: SpawnPlan, config: CaptureConfig, shutter_speeds: dict[str, float]) -> None:
        """Spawn only the ego of `spawn_plan`, with `config` and `shutter_speeds`."""
        super().spawn_actors(spawn_plan, config, shutter_speeds)
        if config.sync == SyncMode.POSE:
            self.apply_commands(carla.command.SetSimulatePhysics(self._ego.id, False))

    def replay_frame(self, command: ReplayCommand) -> DeferredResult[SensorFrame]:
        """Repeat the frame of the dynamic world that `command` describes, and return this world's frame."""
        self._begin_frame(command.weather, command.is_recorded)
        for tick_index, tick in enumerate(command.ticks):
            self._set_light_states(tick.light_states)
            self._move_ego(tick)
            self._run_tick(tick_index)
        if command.is_recorded and self._get_light_states() != command.ticks[-1].light_states:
            self._rejection_reason = RejectionReason.TRAFFIC_LIGHTS_DIFFER
        return self._end_frame()

    def _set_light_states(self, light_states: list[int]) -> None:
        for light, state in zip(self._traffic_lights, light_states, strict=True):
            if int(light.get_state()) != state:  # the server's state, so that a lost call is repeated
                light.set_state(carla.TrafficLightState.values[state])

    def _move_ego(self, tick: TickRecord) -> None:
        if self._config.sync == SyncMode.POSE:
            command = carla.command.ApplyTransform(self._ego.id, convert_pose_to_transform(tick.ego_pose))
        else:
            command = carla.command.ApplyVehicleControl(self._ego.id, carla.VehicleControl(**tick.ego_control))
        self.apply_commands(command)

    def _tick_server(self) -> int:
        return self.world.tick()

    def _destroy_actors(self) -> None:
        self._ego.destroy()


def _get_light_sort_key(light: carla.TrafficLight) -> tuple[str, float, float]:
    """Return a key that is the same on both servers. The OpenDRIVE id alone may not be unique."""
    x_m, y_m = convert_transform_to_pose(light.get_transform())[:2].round(1)
    return light.get_opendrive_id(), x_m, y_m
