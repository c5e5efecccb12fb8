"""Parses `--fault` options, and decides when each fault is triggered."""

import logging
import re
from dataclasses import dataclass
from enum import StrEnum

from carla_capture.townsim.errors import TownsimError

logger = logging.getLogger(__name__)

CAMERA_NAMES = ("rgb", "depth", "labels")  # in the order of the renderer's images
DEFAULT_CAMERA_NAME = "rgb"
_FAULT_PATTERN = re.compile(
    rf"(?P<name>[a-z-]+)(?::(?P<camera>{'|'.join(CAMERA_NAMES)}))?(?:@(?P<start>[0-9]{{1,9}}))?"
)


class FaultType(StrEnum):
    """The faults. The values are the names that `--fault` takes."""

    # With @N, these are triggered once.
    CRASH = "die"  # the server is killed
    FREEZE = "freeze"  # the server stops, with its connections open
    CRASH_ON_LOAD = "die-on-load"  # the server is killed on map load N, not at tick N
    ABORT_CLIENT = "abort-client"  # the Traffic Manager gets an error, which aborts its client
    HANG_CLIENT = "hang-client"  # the Traffic Manager gets no response, which hangs its client
    PORT_CONFLICT = "take-port"  # the Traffic Manager's port is bound just before it binds it
    COLLISION = "hit"  # the ego is pushed sideways
    DROPPED_IMAGE = "drop"  # an image is not sent
    LATE_IMAGE = "late"  # an image is sent half a second after its tick
    REPEATED_IMAGE = "repeat"  # an image is sent twice
    STALE_PIXELS = "stale"  # an image has the pixels of the previous one
    STALE_HEADER = "old-stamp"  # an image has the frame number, time and pose of the previous one
    FUTURE_FRAME_NUMBER = "new-stamp"  # an image has the number of a later frame
    STALE_POSE = "old-pose"  # an image has the pose of the previous one
    WHITE_IMAGE = "white"
    BLACK_IMAGE = "black"
    CONTACT = "bump"  # the ego is pushed by 2 cm, and its collision sensor reports that
    HANG_TEARDOWN = "hang-teardown"  # a request to leave synchronous mode gets no response
    LOST_WORLD_STREAM = "lose-stream"  # after map load N, the clients get no more snapshots, while RPCs succeed

    # With @N, these last until the next map load.
    DRIFT = "drift"  # the ego creeps along x at 1 mm/s
    WRONG_EXIT = "wrong-exit"  # the ego keeps right at every junction
    BLOCKED_EGO = "block"  # the ego cannot move
    SPAWN_FAILURE = "no-room"  # no vehicle can be spawned
    UNHIDDEN_PARKED_CARS = "parked"  # hidden parked cars stay in depth and labels
    EXTRA_BUILDING = "scenery"  # an extra building stands beside the ego
    SWAY = "sway"  # trees sway, clouds move and colors are noisy, as on CARLA
    OLD_RELEASE = "old-release"  # the server reports 0.9.13, and sends that release's tags
    RANDOM_TREES = "trees"  # map load N gives each plant another position and height
    INSTANCED_VEHICLE = "instanced"  # map load N adds a bicycle that is in no layer, and cannot be hidden from labels
    FLICKERING_LEAVES = "flicker"  # random patches of vegetation are black
    LATE_SCENERY = "late-scenery"  # a small object appears one view after a vehicle has revealed it
    LATE_PROXY = "late-proxy"  # a new actor is missing from depth and labels for four ticks
    INCOMPLETE_PROXY = "no-proxy"  # the cabin of one car model is missing from depth and labels
    MISLABELED_PART = "wrong-tag"  # the middle of each vehicle is tagged as static
    LOST_FIRST_IMAGE = "lose-first"  # a camera's first image is not sent
    CRASH_AFTER_UNLOAD = "die-after-unload"  # the server is killed when a new client joins after a layer unload
    REPLAY = "replay"  # nothing is rendered: ten recent frames are sent in turn
    SLOW_RENDERING = "slow"  # each view takes 50 ms longer, during which the CPU is idle, as with a GPU
    FIXED_TIME_LIGHTS = "fixed-lights"  # the traffic lights have CARLA's long phases, and ignore the traffic
    HIGH_SPEED_LIMITS = "speed-limits"  # long roads allow 90 km/h
    OVERSIZED_VEHICLES = "oversize"  # the bus and two more trucks get stuck when they turn in a junction
    JUNCTION_JAMS = "jam"  # so does one vehicle of any size every two minutes
    WALKER_OBSTACLES = "obstacles"  # some walkers cannot move for 20 s
    MOVABLE_PROPS = "props"  # the sidewalks have props that move on contact, unless their physics is off
    PHYSICS_NOISE = "noise"  # the ego's heading gets noise that differs between server processes
    COOKED_GRAPH = "cooked-graph"  # the Traffic Manager downloads its graph, instead of building it


# How a real server behaves, or may behave. `serve --profile carla` schedules all of these.
CARLA_PROFILE_FAULT_TYPES = (
    FaultType.LATE_PROXY,
    FaultType.LOST_FIRST_IMAGE,
    FaultType.CRASH_AFTER_UNLOAD,
    FaultType.FIXED_TIME_LIGHTS,
    FaultType.HIGH_SPEED_LIMITS,
    FaultType.OVERSIZED_VEHICLES,
    FaultType.JUNCTION_JAMS,
    FaultType.WALKER_OBSTACLES,
    FaultType.MOVABLE_PROPS,
    FaultType.PHYSICS_NOISE,
    FaultType.COOKED_GRAPH,
)

PERSISTENT_FAULT_TYPES = frozenset(
    {
        FaultType.DRIFT,
        FaultType.WRONG_EXIT,
        FaultType.BLOCKED_EGO,
        FaultType.SPAWN_FAILURE,
        FaultType.UNHIDDEN_PARKED_CARS,
        FaultType.EXTRA_BUILDING,
        FaultType.SWAY,
        FaultType.OLD_RELEASE,
        FaultType.FLICKERING_LEAVES,
        FaultType.LATE_SCENERY,
        FaultType.INCOMPLETE_PROXY,
        FaultType.MISLABELED_PART,
        FaultType.REPLAY,
        FaultType.SLOW_RENDERING,
        *CARLA_PROFILE_FAULT_TYPES,
    }
)
# For these, N counts map loads instead of ticks.
MAP_LOAD_FAULT_TYPES = frozenset(
    {FaultType.CRASH_ON_LOAD, FaultType.LOST_WORLD_STREAM, FaultType.RANDOM_TREES, FaultType.INSTANCED_VEHICLE}
)


@dataclass
class ScheduledFault:
    """One `--fault` option and its state."""

    fault_type: FaultType
    camera_name: str
    start_count: int | None  # of ticks, or of map loads; None triggers it at every opportunity
    triggered_load_count: int | None = None  # the number of map loads when it was first triggered


def parse_fault(spec: str) -> ScheduledFault:
    """Parse `spec`, which has the form NAME[:CAMERA][@N]."""
    match = _FAULT_PATTERN.fullmatch(spec.strip().lower())
    if match is None or match["name"] not in FaultType:
        raise TownsimError(
            f"--fault takes NAME[:{'|'.join(CAMERA_NAMES)}][@N], not {spec!r}; the names are {', '.join(FaultType)}"
        )
    start_count = int(match["start"]) if match["start"] else None
    return ScheduledFault(FaultType(match["name"]), match["camera"] or DEFAULT_CAMERA_NAME, start_count)


class FaultSchedule:
    """Triggers `faults` as the server counts ticks and map loads. Each is logged when it is first triggered."""

    def __init__(self, faults: list[ScheduledFault]) -> None:
        self._faults = faults
        self.load_count = 0  # of the maps that clients have loaded
        self.tick_count = 0  # of the ticks during which there was an ego

    def is_triggered(self, fault_type: FaultType, camera_name: str = DEFAULT_CAMERA_NAME) -> bool:
        """Return whether to inject `fault_type` for `camera_name` now.

        Call it once at each opportunity, since a true result consumes a fault that is triggered once.
        """
        for fault in self._faults:
            if fault.fault_type == fault_type and fault.camera_name == camera_name and self._try_trigger(fault):
                return True
        return False

    def _try_trigger(self, fault: ScheduledFault) -> bool:
        if fault.triggered_load_count is not None:
            is_persisting = fault.fault_type in PERSISTENT_FAULT_TYPES and fault.triggered_load_count == self.load_count
            return is_persisting or fault.start_count is None
        current_count = self.load_count if fault.fault_type in MAP_LOAD_FAULT_TYPES else self.tick_count
        if fault.start_count is not None and current_count < fault.start_count:
            return False
        fault.triggered_load_count = self.load_count
        logger.info("fault: %s:%s at tick %d", fault.fault_type, fault.camera_name, self.tick_count)
        return True
