"""The values that the two worlds' workers send for each frame."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from carla_capture.reasons import RejectionReason
from dynafill.recording.schema import ACTOR_DTYPE, WorldView


class TickRecord(NamedTuple):
    """The state of the dynamic world after one tick."""

    ego_control: dict[str, float]  # the fields of the `carla.VehicleControl` that produced this tick
    ego_pose: np.ndarray  # [6]
    light_states: list[int]


@dataclass(frozen=True)
class ReplayCommand:
    """What the static world needs to repeat one frame of the dynamic world."""

    ticks: list[TickRecord]
    weather: str
    is_recorded: bool


@dataclass(frozen=True)
class SensorFrame:
    """One frame of one world. It has no `view` if it is not to be recorded, or if it has a `rejection_reason`."""

    ego_pose: np.ndarray  # [6]
    time_s: float
    weather: str
    view: WorldView | None = None
    rejection_reason: RejectionReason | None = None
    camera_attributes_json: str = "{}"  # of the color camera, as the server has them

    # Only the dynamic world sets these.
    stationary_frame_count: int = 0  # consecutive frames, up to this one, in which the ego has not moved
    has_recent_collision: bool = False  # of the ego
    visible_actors: np.ndarray = field(default_factory=lambda: np.empty(0, ACTOR_DTYPE))


class SensorFramePair(NamedTuple):
    """The same frame of both worlds."""

    dynamic: SensorFrame
    static: SensorFrame
