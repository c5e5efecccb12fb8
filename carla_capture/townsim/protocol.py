"""The byte and msgpack layouts of CARLA 0.9.16's protocol."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from carla_capture.townsim.errors import RpcRequestError
from dynafill.recording.poses import PITCH, ROLL, YAW

CARLA_VERSION = "0.9.16"
MAX_COORDINATE = 1e6  # meters or degrees
MAX_SPEED_M_S = 1e3

# ---- The arguments of RPC methods. A request that does not match their types never reaches a handler.

WireVector = tuple[float, float, float]
WireTransform = tuple[WireVector, WireVector]  # x, y, z and pitch, yaw, roll
VehicleControl = tuple[float, float, float, bool, bool, bool, int]  # the fields of VEHICLE_CONTROL_DTYPE
WalkerControl = tuple[WireVector, float, bool]  # the fields of WALKER_CONTROL_DTYPE
WireLightState = Annotated[int, Meta(ge=0, le=4)]  # red, yellow, green, off, unknown
OptionalFloat = Annotated[list[bool | float], Meta(min_length=1, max_length=2)]  # [False], or [True, value]
CommandBatch = list[tuple[tuple[int, list[Any]]]]  # the type and the fields of each command


class EpisodeSettings(NamedTuple):
    """`carla.WorldSettings`. Only the first three fields have an effect."""

    synchronous_mode: bool
    no_rendering_mode: bool
    fixed_delta_seconds: OptionalFloat
    substepping: bool
    max_substep_delta_time: float
    max_substeps: int
    max_culling_distance: float
    deterministic_ragdolls: bool
    tile_stream_distance: float
    actor_active_distance: float
    spectator_as_ego: bool

    @property
    def fixed_time_step_s(self) -> float:
        """The value of `fixed_delta_seconds`, or 0 if it is not set."""
        return self.fixed_delta_seconds[-1]


DEFAULT_EPISODE_SETTINGS = EpisodeSettings(
    synchronous_mode=False,
    no_rendering_mode=False,
    fixed_delta_seconds=[False],
    substepping=True,
    max_substep_delta_time=0.01,
    max_substeps=10,
    max_culling_distance=0.0,
    deterministic_ragdolls=True,
    tile_stream_distance=3000.0,
    actor_active_distance=2000.0,
    spectator_as_ego=True,
)


class AttributeType(IntEnum):
    """The type of the value of a blueprint attribute."""

    BOOL = 1
    INT = 2
    FLOAT = 3
    STRING = 4
    COLOR = 5


class AttributeDefinition(NamedTuple):
    """An attribute of a blueprint."""

    name: str
    value_type: AttributeType
    default: str
    recommended_values: list[str]
    is_modifiable: bool = True
    is_restricted_to_recommended: bool = False


class ActorDescription(NamedTuple):
    """A blueprint with the attribute values that a client has chosen."""

    blueprint_number: int
    type_id: str
    attributes: list[tuple[str, int, str]]  # name, `AttributeType` and value

    @property
    def attribute_values(self) -> dict[str, str]:
        """The value of each attribute, by name."""
        return {name: value for name, _, value in self.attributes}


def define_attribute(
    name: str, value_type: AttributeType, default: object, *, is_modifiable: bool = True
) -> AttributeDefinition:
    """Return the attribute `name` of `value_type`, whose only recommended value is `default`."""
    return AttributeDefinition(name, value_type, str(default), [str(default)], is_modifiable)


# ---- The results of RPC methods, which are variants of a value and an error.


class BoundingBoxMessage(NamedTuple):
    """`carla.BoundingBox`."""

    center: Sequence[float]
    half_extent_m: Sequence[float]
    rotation: Sequence[float]  # pitch, yaw and roll in degrees
    actor_id: int = 0


class ActorMessage(NamedTuple):
    """The constant properties of an actor, from which a client creates its `carla.Actor`."""

    id: int
    parent_id: int
    description: ActorDescription
    bounding_box: BoundingBoxMessage
    tags: bytes  # semantic
    stream_token: bytes  # empty unless it is a sensor


def encode_value(value: object) -> list:
    """Return the result of a method that has returned `value`."""
    return [[1, value]]


def encode_value_error(message: str) -> list:
    """Return the result of a method with a return value that has failed with `message`."""
    return [[0, [message]]]


def encode_void() -> list:
    """Return the result of a method without a return value that has succeeded."""
    return [[False]]


def encode_void_error(message: str) -> list:
    """Return the result of a method without a return value that has failed with `message`."""
    return [[True, [message]]]


# ---- Poses

WIRE_POSE_ORDER = [0, 1, 2, PITCH, YAW, ROLL]  # indexing a pose by it gives CARLA's order


def decode_transform(transform: WireTransform) -> np.ndarray:
    """Convert `transform` to a pose [6]: x, y, z in meters, and roll, pitch, yaw in degrees."""
    location, rotation = transform
    pitch, yaw, roll = rotation
    pose = np.array([*location, roll, pitch, yaw], float)
    if not (abs(pose) < MAX_COORDINATE).all():
        raise RpcRequestError(f"transform must be finite, with values under {MAX_COORDINATE:,.0f}, got {transform}")
    return pose


def encode_transform(pose: np.ndarray) -> list:
    """Convert `pose` [6] to CARLA's location and rotation."""
    return pose[WIRE_POSE_ORDER].reshape(2, 3).tolist()


# ---- Streams. The id of a sensor's stream is the id of its actor.

WORLD_STREAM_ID = 1
WORLD_SENSOR_TYPE = 17

STREAM_TOKEN = struct.Struct("<IHBB16x")  # stream id, port, protocol, address type
TOKEN_PROTOCOL_TCP = 1
TOKEN_ADDRESS_OF_SERVER = 0  # the client uses the host that it has connected to
SENSOR_HEADER = struct.Struct("<QQd6f")  # sensor type, frame, simulated seconds, pose
EPISODE_HEADER = struct.Struct("<Qdf3iI")  # episode id, wall clock seconds, time step, map origin, flags
IMAGE_HEADER = struct.Struct("<IIf")  # width, height, field of view in degrees
LIDAR_HEADER = struct.Struct("<fI")  # azimuth in radians, channel count; a uint32 point count per channel follows

VEHICLE_CONTROL_DTYPE = np.dtype(
    [
        ("throttle", "f4"),
        ("steer", "f4"),
        ("brake", "f4"),
        ("hand_brake", "?"),
        ("reverse", "?"),
        ("manual_gear_shift", "?"),
        ("gear", "i4"),
    ]
)
WALKER_CONTROL_DTYPE = np.dtype([("direction", "f4", 3), ("speed", "f4"), ("jump", "?")])
_VEHICLE_SIGNALS_DTYPE = np.dtype(
    [("speed_limit_kmh", "f4"), ("light_state", "u1"), ("is_at_light", "?"), ("light_id", "u4")]
)
_TRAFFIC_LIGHT_DTYPE = np.dtype(
    [
        ("sign_id", "S32"),
        ("durations_s", "f4", 3),  # green, yellow, red
        ("elapsed_s", "f4"),
        ("pole_index", "u4"),
        ("is_frozen", "?"),
        ("state", "u1"),
    ]
)

# The type and the byte offset of each field. From byte 65 on, the record is a union of the types of actor.
_ACTOR_RECORD_FIELDS = {
    "id": ("u4", 0),
    "is_active": ("u1", 4),
    "pose": ("6f4", 5),
    "velocity": ("3f4", 29),
    "vehicle_control": (VEHICLE_CONTROL_DTYPE, 65),
    "vehicle_signals": (_VEHICLE_SIGNALS_DTYPE, 84),
    "walker_control": (WALKER_CONTROL_DTYPE, 65),
    "traffic_light": (_TRAFFIC_LIGHT_DTYPE, 65),
}
ACTOR_RECORD_DTYPE = np.dtype(
    {
        "names": list(_ACTOR_RECORD_FIELDS),
        "formats": [field_type for field_type, _ in _ACTOR_RECORD_FIELDS.values()],
        "offsets": [offset for _, offset in _ACTOR_RECORD_FIELDS.values()],
        "itemsize": 119,
    }
)


class SensorReading(NamedTuple):
    """What one sensor sends for one tick."""

    actor_id: int
    frame: int
    time_s: float  # simulated
    pose: np.ndarray  # [6], in world coordinates
    data: np.ndarray  # the payload, contiguous; for a camera, uint8 [H, W, 4] in BGRA order


def pack_sensor_header(sensor_type: int, frame: int, time_s: float, pose: np.ndarray) -> bytes:
    """Return the start of a stream message from `sensor_type` at `frame`, `time_s` and `pose` [6]."""
    return SENSOR_HEADER.pack(sensor_type, frame, time_s, *pose[WIRE_POSE_ORDER])
