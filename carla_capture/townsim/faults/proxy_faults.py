"""Imitates the proxy meshes from which CARLA renders depth and labels, where they differ from the visible meshes."""

from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType
from carla_capture.townsim.simulation.world import World

PROXY_DELAY_TICKS = 4
INCOMPLETE_BLUEPRINT_ID = "vehicle.audi.a2"
INCOMPLETE_PROXY_HEIGHT_M = 1.0  # the cabin is above it


class ProxyOverrides(NamedTuple):
    """How depth and labels differ from the color image. By default they do not."""

    shown_car_indices: Container[int] = frozenset()  # parked vehicles that are drawn even if they are hidden
    height_limits_m: Mapping[int, float] = MappingProxyType({})  # by actor id: its mesh is omitted above this height

    def clip_mesh(self, actor_id: int, mesh: np.ndarray) -> np.ndarray:
        """Return the triangles of `mesh` that the proxy of `actor_id` has."""
        if actor_id not in self.height_limits_m:
            return mesh
        return mesh[mesh["vertices"][..., 2].max(axis=1) <= self.height_limits_m[actor_id]]


class ProxyFaultInjector:
    """Injects the proxy faults of `schedule` into `world`."""

    def __init__(self, world: World, schedule: FaultSchedule) -> None:
        self._world = world
        self._schedule = schedule
        self._tick_count = 0
        self._first_ticks: dict[int, int] = {}  # by actor id

    def compute_overrides(self, ghost_car_indices: set[int]) -> ProxyOverrides:
        """Count a tick, and return its overrides. The hidden vehicles `ghost_car_indices` always keep their proxies."""
        is_triggered = self._schedule.is_triggered
        actors = self._world.actors
        self._tick_count += 1
        if is_triggered(FaultType.UNHIDDEN_PARKED_CARS):
            ghost_car_indices = self._world.hidden_parked_car_indices

        height_limits_m: dict[int, float] = {}
        if is_triggered(FaultType.INCOMPLETE_PROXY):
            incomplete_ids = [actor.id for actor in actors.values() if actor.type_id == INCOMPLETE_BLUEPRINT_ID]
            height_limits_m |= dict.fromkeys(incomplete_ids, INCOMPLETE_PROXY_HEIGHT_M)
        if is_triggered(FaultType.LATE_PROXY):
            height_limits_m |= dict.fromkeys(self._find_new_actor_ids(), -np.inf)
        return ProxyOverrides(frozenset(ghost_car_indices), height_limits_m)

    def _find_new_actor_ids(self) -> list[int]:
        """Return the vehicles and walkers that have existed for at most `PROXY_DELAY_TICKS`."""
        tagged_ids = [actor.id for actor in self._world.actors.values() if actor.tags]
        self._first_ticks = {actor_id: self._first_ticks.get(actor_id, self._tick_count) for actor_id in tagged_ids}
        oldest_tick = self._tick_count - PROXY_DELAY_TICKS
        return [actor_id for actor_id, first_tick in self._first_ticks.items() if first_tick > oldest_tick]
