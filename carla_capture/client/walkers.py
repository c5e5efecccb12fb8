"""The walkers of the dynamic world. They follow their paths by plain controls: CARLA's walker AI can crash a client."""

import carla
import numpy as np

from carla_capture.client.conversions import convert_point_to_location
from town_graphs.polylines import resample_polyline

SPAWN_OFFSET_M = (0, 0, 1.3)  # a walker's origin is at its center
SPEED_RANGE_M_S = (0.9, 1.7)
SLOWDOWN_RADIUS_M = 0.1  # within it the direction is not normalized, which avoids a division by zero
STALL_TIMEOUT_S = 2.0  # after which a blocked walker turns back

# Distances along a path, in points. A walker that is not blocked passes one point in each update.
LOOKAHEAD_POINT_COUNT = 2
MAX_LAG_POINT_COUNT = 3  # the target waits for a walker that is further behind it


class PathFollower:
    """Steers a walker around the closed `path` [N, 3] at `speed_m_s`, with an update every `update_interval_s`."""

    def __init__(self, path: np.ndarray, speed_m_s: float, update_interval_s: float) -> None:
        point_spacing_m = speed_m_s * update_interval_s
        self._points_m = resample_polyline(path, point_spacing_m)[:-1, :2]  # the last point equals the first
        self._speed_m_s = speed_m_s
        self._update_interval_s = update_interval_s
        self._max_lag_m = MAX_LAG_POINT_COUNT * point_spacing_m
        self._target_index = LOOKAHEAD_POINT_COUNT - 1
        self._index_step = 1
        self._stalled_s = 0.0

    def compute_control(self, location: carla.Location) -> carla.WalkerControl:
        """Advance the target by the progress of the walker, which is at `location`, and return its next control."""
        if self._get_target_offset(location).length() < self._max_lag_m:
            self._target_index += self._index_step
            self._stalled_s = 0.0
        elif self._stalled_s < STALL_TIMEOUT_S:
            self._stalled_s += self._update_interval_s
        else:
            self._index_step = -self._index_step
            self._target_index += self._index_step * (MAX_LAG_POINT_COUNT + LOOKAHEAD_POINT_COUNT)
            self._stalled_s = 0.0
        offset = self._get_target_offset(location)
        direction = offset / max(offset.length(), SLOWDOWN_RADIUS_M)
        return carla.WalkerControl(direction, self._speed_m_s)

    def _get_target_offset(self, location: carla.Location) -> carla.Vector3D:
        target_x, target_y = self._points_m[self._target_index % len(self._points_m)].tolist()
        return carla.Vector3D(target_x - location.x, target_y - location.y, 0)


class WalkerCrowd:
    """Spawns walkers through `client`, and steers them every `update_interval_s`. `rng` draws their properties."""

    def __init__(self, client: carla.Client, rng: np.random.Generator, update_interval_s: float) -> None:
        self._client = client
        self._rng = rng
        self._update_interval_s = update_interval_s
        self._followers: dict[int, PathFollower] = {}  # by actor id

    @property
    def actor_ids(self) -> list[int]:
        """The ids of the walkers."""
        return list(self._followers)

    def spawn_walkers(self, blueprints: list[carla.ActorBlueprint], paths: list[np.ndarray]) -> None:
        """Spawn one of `blueprints` at the start of each of `paths` [N, 3], unless that position is occupied."""
        for blueprint in blueprints:
            disable_wheelchair(blueprint)
        commands = []
        for path in paths:
            blueprint = blueprints[self._rng.integers(len(blueprints))]
            location = convert_point_to_location(path[0] + SPAWN_OFFSET_M)
            commands.append(carla.command.SpawnActor(blueprint, carla.Transform(location)))
        for response, path in zip(self._client.apply_batch_sync(commands), paths):
            if not response.error:
                speed_m_s = self._rng.uniform(*SPEED_RANGE_M_S)
                self._followers[response.actor_id] = PathFollower(path, speed_m_s, self._update_interval_s)

    def steer_walkers(self, snapshot: carla.WorldSnapshot) -> None:
        """Send the next control of each walker that `snapshot` has."""
        commands = []
        for walker_id, follower in self._followers.items():
            walker = snapshot.find(walker_id)
            if walker:
                control = follower.compute_control(walker.get_transform().location)
                commands.append(carla.command.ApplyWalkerControl(walker_id, control))
        if commands:
            self._client.apply_batch_sync(commands)


def disable_wheelchair(blueprint: carla.ActorBlueprint) -> None:
    """Make `blueprint` spawn without a wheelchair, which has no semantic label, if it offers one."""
    if blueprint.has_attribute("use_wheelchair"):
        blueprint.set_attribute("use_wheelchair", "false")
