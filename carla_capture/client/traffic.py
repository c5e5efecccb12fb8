"""The Traffic Manager of the dynamic world, the autopilot of its ego, and the periodic update of its traffic."""

import carla
import numpy as np

from carla_capture.client.conversions import convert_point_to_location
from carla_capture.client.signal_actuation import SignalActuator
from carla_capture.client.traffic_watchdog import TrafficManagerWatchdog
from carla_capture.client.vehicle_fleet import VehicleFleet, is_out_of_view
from carla_capture.client.vehicle_states import read_vehicle_states
from carla_capture.client.walkers import WalkerCrowd
from carla_capture.config import TICK_INTERVAL_S
from carla_capture.planning.types import SpawnPlan
from carla_capture.system.listener_isolation import start_isolated_listener

UPDATE_INTERVAL_TICKS = 10  # between two updates of the walkers, the vehicles and the traffic lights
UPDATE_INTERVAL_S = UPDATE_INTERVAL_TICKS * TICK_INTERVAL_S
EGO_SPEED_KMH = 30.0  # at a highway's speed limit, successive frames would be 2.5 m apart


class TrafficController:
    """Starts a Traffic Manager in `client` for `world`, and controls the traffic. `seed` determines its behavior.

    Call `spawn_traffic` before `update_traffic` and `destroy_actors`.
    """

    def __init__(self, client: carla.Client, world: carla.World, seed: int) -> None:
        self._client = client
        self._world = world
        self._rng = np.random.default_rng(seed)

        self._manager, self._watchdog = start_isolated_listener(self._start_manager)
        self._manager.set_synchronous_mode(True)
        self._manager.set_hybrid_physics_mode(False)
        self._manager.set_osm_mode(False)  # in that mode it destroys even the ego, well before a dead end
        world.tick()  # ends the cycle that the manager starts by itself
        self._manager.set_random_device_seed(seed)
        self._manager_port = self._manager.get_port()
        self._tick_count = 0

    @property
    def vehicle_spawn_count(self) -> int:
        """The number of vehicles that have been spawned, including replacements."""
        return self._fleet.spawn_count

    def spawn_traffic(self, spawn_plan: SpawnPlan, ego: carla.Actor) -> None:
        """Spawn the vehicles and the walkers of `spawn_plan` around `ego`, except where a position is occupied."""
        self._ego = ego
        library = self._world.get_blueprint_library()
        excluded_ids = spawn_plan.excluded_blueprint_ids | spawn_plan.oversized_blueprint_ids
        self._fleet = VehicleFleet(
            client=self._client,
            carla_map=self._world.get_map(),
            manager_port=self._manager_port,
            blueprints=_list_blueprints(library, "vehicle.*", excluded_ids),
            spawn_plan=spawn_plan,
            rng=self._rng,
        )
        self._crowd = WalkerCrowd(self._client, self._rng, UPDATE_INTERVAL_S)
        walker_blueprints = _list_blueprints(library, "walker.pedestrian.*", excluded_ids)
        self._crowd.spawn_walkers(walker_blueprints, spawn_plan.walker_paths)
        self._signals = SignalActuator(self._world, ego.id) if spawn_plan.actuates_lights else None

    def start_autopilot(self, waypoints: np.ndarray) -> None:
        """Make the Traffic Manager drive the ego through `waypoints` [N, 3]."""
        ego = self._ego
        ego.set_autopilot(True, self._manager_port)
        self._manager.auto_lane_change(ego, False)
        self._manager.update_vehicle_lights(ego, False)  # they stay off, as in the static world
        self._manager.set_desired_speed(ego, EGO_SPEED_KMH)
        if len(waypoints):
            self._manager.set_path(ego, [convert_point_to_location(point) for point in waypoints])

    def tick_world(self) -> int:
        """Tick the world under the watchdog, and return the tick's id."""
        return self._watchdog.tick_world()

    def update_traffic(self, snapshot: carla.WorldSnapshot, camera_pose: np.ndarray, *, is_recording: bool) -> None:
        """Update the walkers, the vehicles and the lights when that is due. Call it with the `snapshot` of every tick.

        No vehicle appears in view of `camera_pose` [6], and while `is_recording`, no jammed vehicle vanishes there.
        """
        is_due = self._tick_count % UPDATE_INTERVAL_TICKS == 0
        self._tick_count += 1
        if not is_due:
            return
        self._crowd.steer_walkers(snapshot)
        vehicles = read_vehicle_states(snapshot, [self._ego.id, *self._fleet.autopilot_ids])
        is_hidden = is_out_of_view(vehicles.positions_m, camera_pose) | (not is_recording)
        self._fleet.remove_vehicles(vehicles, snapshot.timestamp.elapsed_seconds, is_hidden)
        self._fleet.respawn_vehicle(vehicles, camera_pose)
        if self._signals:
            self._signals.update_lights(vehicles, UPDATE_INTERVAL_S)

    def destroy_actors(self) -> None:
        """Destroy the ego and the traffic, and stop the Traffic Manager. Any other order can crash the client."""
        autopilot_ids = [self._ego.id, *self._fleet.autopilot_ids]
        self._client.apply_batch_sync(self._fleet.build_release_commands(autopilot_ids))
        self._world.tick()
        actor_ids = [*autopilot_ids, *self._fleet.released_ids, *self._crowd.actor_ids]
        self._client.apply_batch_sync([carla.command.DestroyActor(actor_id) for actor_id in actor_ids])
        self._manager.shut_down()

    def _start_manager(self, port: int) -> tuple[carla.TrafficManager, TrafficManagerWatchdog]:
        """Start the manager, which binds `port` on every interface, and the watchdog, which connects to it."""
        manager = self._client.get_trafficmanager(port)
        return manager, TrafficManagerWatchdog(self._world, manager.get_port())


def _list_blueprints(
    library: carla.BlueprintLibrary, pattern: str, excluded_ids: frozenset[str]
) -> list[carla.ActorBlueprint]:
    """Return the blueprints of `library` that match `pattern`, except `excluded_ids`, sorted by id."""
    blueprints = [blueprint for blueprint in library.filter(pattern) if blueprint.id not in excluded_ids]
    return sorted(blueprints, key=lambda blueprint: blueprint.id)
