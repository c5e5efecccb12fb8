"""Steps the dynamic and the static world together, pipelined so that both servers render concurrently."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from carla_capture.client.client_pair import ClientPair, start_client_worker
from carla_capture.client.map_objects import MapObject
from carla_capture.client.messages import SensorFrame, SensorFramePair
from carla_capture.client.pair_labels import PairLabeler
from carla_capture.client.worlds import DynamicWorld, StaticWorld, WorldController
from carla_capture.config import LOAD_TIMEOUT_S, CaptureConfig
from carla_capture.planning.types import SpawnPlan
from carla_capture.reasons import RejectionReason
from carla_capture.servers.server_pair import ServerPair
from carla_capture.system.event_log import EventLog
from carla_capture.system.worker_process import PendingRequest
from dynafill.recording.labels import Release
from dynafill.recording.poses import POSITION, compute_carla_intrinsics

QUEUE_DEPTH = 4  # frames requested ahead from each server, so that a slow frame of one does not stall the other
PIPELINE_LATENCY_FRAMES = 2 * QUEUE_DEPTH  # between requesting a frame and receiving its pair
PLANT_SHADOW_RANGE_M = 40.0  # within it, a plant outside the view can cast a shadow into the view


class LockstepDriver(ClientPair[WorldController]):
    """New workers for one drive on `servers`, with the settings `config`. They log to `event_log`.

    They host a `dynamic_world_class` and a `static_world_class`. Call `load_matching_maps` first.
    """

    def __init__(
        self,
        servers: ServerPair,
        event_log: EventLog,
        config: CaptureConfig,
        dynamic_world_class: type[DynamicWorld] = DynamicWorld,
        static_world_class: type[StaticWorld] = StaticWorld,
    ) -> None:
        self.dynamic_worker = start_client_worker(dynamic_world_class, servers, event_log, server_index=0)
        self.static_worker = start_client_worker(static_world_class, servers, event_log, server_index=1)
        super().__init__(self.dynamic_worker, self.static_worker, config)
        self.scenery_vehicles: list[MapObject] = []  # parked ones that both worlds show; set by `begin_drive`
        self._differing_plant_positions_m = np.empty((0, 3))

    def load_matching_maps(self, opendrive_xml: str | None, release: Release, *, has_vegetation: bool) -> bool:
        """Call `load_map` with the arguments, and again without vegetation if the two servers' plants differ.

        Return whether the maps have their vegetation. Pairs are rejected near a plant that differs even without it.
        """
        self.load_map(opendrive_xml, release, has_vegetation=has_vegetation)
        dynamic_boxes, static_boxes = self.call_both(WorldController.get_plant_boxes)
        differing_boxes = dynamic_boxes ^ static_boxes
        if differing_boxes and has_vegetation:
            return self.load_matching_maps(opendrive_xml, release, has_vegetation=False)
        differing_poses = np.reshape([box.center_pose for box in differing_boxes], (-1, 6))
        self._differing_plant_positions_m = differing_poses[:, POSITION]
        return has_vegetation

    def begin_drive(self, spawn_plan: SpawnPlan, shutter_speeds: dict[str, float]) -> None:
        """Spawn the actors of `spawn_plan`. `shutter_speeds` gives the color camera's for each weather, in 1/s."""
        hide_request = self.static_worker.send_request(StaticWorld.hide_parked_vehicles)
        self.scenery_vehicles = self.static_worker.receive_response(hide_request, LOAD_TIMEOUT_S)
        self.call_both(WorldController.prepare_world, spawn_plan.seed)
        latest_time_s = max(self.call_both(WorldController.get_time_s))
        self.call_both(WorldController.tick_until, latest_time_s)  # clouds may move with the simulated time
        self.call_both(WorldController.spawn_actors, spawn_plan, self._config, shutter_speeds)

    def stream_frames(self, get_weather: Callable[[], str]) -> Iterator[SensorFramePair]:
        """Yield frames without end. A new result of `get_weather` takes effect `PIPELINE_LATENCY_FRAMES` later."""
        K = compute_carla_intrinsics(*self._config.resolution, self._config.fov_deg)
        labeler = PairLabeler([vehicle.box for vehicle in self.scenery_vehicles], K)
        dynamic_requests = deque(
            self.dynamic_worker.send_request(DynamicWorld.simulate_frame, get_weather()) for _ in range(QUEUE_DEPTH)
        )
        # Each dynamic frame waits here with the request for its static counterpart.
        unpaired_frames: deque[tuple[SensorFrame, PendingRequest[SensorFrame]]] = deque()
        timeout_s = LOAD_TIMEOUT_S
        while True:
            replay_command, dynamic_frame = self.dynamic_worker.receive_response(dynamic_requests.popleft(), timeout_s)
            dynamic_requests.append(self.dynamic_worker.send_request(DynamicWorld.simulate_frame, get_weather()))
            static_request = self.static_worker.send_request(StaticWorld.replay_frame, replay_command)
            unpaired_frames.append((dynamic_frame, static_request))
            if len(unpaired_frames) <= QUEUE_DEPTH:
                continue

            dynamic_frame, static_request = unpaired_frames.popleft()
            static_frame = self.static_worker.receive_response(static_request, timeout_s)
            checked_frame = reject_near_plants(static_frame, self._differing_plant_positions_m)
            yield labeler.relabel_frames(SensorFramePair(dynamic_frame, checked_frame))
            if static_frame.view:  # both servers have rendered their first frame, which is the slow one
                timeout_s = self._config.timeout_s


def reject_near_plants(frame: SensorFrame, plant_positions_m: np.ndarray) -> SensorFrame:
    """Return `frame`, as rejected if it may show the shadow of a plant at one of `plant_positions_m` [N, 3]."""
    distances_m = np.linalg.norm(plant_positions_m - frame.ego_pose[POSITION], axis=1)
    if frame.view and (distances_m < PLANT_SHADOW_RANGE_M).any():
        return replace(frame, view=None, rejection_reason=RejectionReason.VEGETATION_DIFFERS)
    return frame
