"""The contents of a recording, which docs/format.md describes.

The fields of `WorldView`, `FramePair`, `SequenceInfo` and `ACTOR_DTYPE` name the HDF5 datasets, so renaming one changes
the file format.
"""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

FORMAT_VERSION = 1
FRAME_INTERVAL_S = 0.1
DEPTH_STEP_M = 2.0**-14  # As fine as CARLA's own steps of 0.06 mm. Multiples of a power of two compress well.
UNKNOWN = "unknown"  # The town, weather and other metadata of imported frames.
IMPORTED = "imported"  # The simulator of an imported recording, and the end reason of its sequences.

WORLDS = ("dynamic", "static")
REQUIRED_IMAGE_TYPES = ("rgb", "depth", "semantics")
# The optional sensors of a capture, and the image types that each adds. Only the dynamic world has `instances`.
SENSOR_IMAGE_TYPES = {"instances": ("instances",), "lidar": ("lidar_depth", "lidar_points")}
# Every array that is stored as one chunk per frame. An imported recording has no tags.
IMAGE_TYPES = (*REQUIRED_IMAGE_TYPES, "tags", *chain.from_iterable(SENSOR_IMAGE_TYPES.values()))
DEPTH_IMAGE_TYPES = ("depth", "lidar_depth")  # These are rounded to `DEPTH_STEP_M`.
POSE_TYPES = ("pose", "ego_pose")

# The datasets other than images that have one row per frame.
FRAME_TABLE_NAMES = (
    "sequence",
    "time",
    "street",
    *(f"{world}/{pose_type}" for world in WORLDS for pose_type in POSE_TYPES),
)

ACTOR_DTYPE = np.dtype(
    [
        ("frame", "i8"),
        ("id", "u8"),
        ("class", "u1"),
        ("pose", "f8", 6),
        ("box", "f4", 6),  # The center and the half extents, in the actor's axes.
        ("velocity", "f4", 3),
    ]
)
ACTOR_FIELD_NAMES: tuple[str, ...] = ACTOR_DTYPE.names or ()


@dataclass(frozen=True)
class WorldView:
    """One frame of one world."""

    rgb: np.ndarray  # [H, W, 3] uint8
    depth: np.ndarray  # [H, W] float32, planar, in meters
    semantics: np.ndarray  # [H, W] uint8, the 13 classes
    tags: np.ndarray  # [H, W] uint8, the server's own labels
    pose: np.ndarray  # [6] of the camera
    ego_pose: np.ndarray  # [6] of the ego vehicle

    # These are None unless their sensor is recorded.
    instances: np.ndarray | None = None  # [H, W] uint64, the `id` of each pixel's actor, or 0
    lidar_depth: np.ndarray | None = None  # [H, W] float32, planar, in meters, or 0 without a return
    lidar_points: np.ndarray | None = None  # [P, 4] float32: x, y, z in the axes of `pose`, and intensity; zero-padded


@dataclass(frozen=True)
class FramePair:
    """The same frame with and without traffic."""

    dynamic: WorldView
    static: WorldView
    time: float  # Simulated seconds.
    street: int  # The ID of the street under the ego vehicle, or -1 in a junction.
    actors: np.ndarray  # An `ACTOR_DTYPE` row for each visible actor. The builder fills in `frame`.


@dataclass(frozen=True)
class SequenceInfo:
    """The metadata of one continuous sequence of frames."""

    town: str
    weather: str
    weather_parameters: str  # JSON
    seed: int
    sync: str
    pass_index: int
    streets: str  # The names of the streets driven, in order, separated by spaces.
    coverage: float  # The fraction of the town that the pass had covered when the sequence ended.
    ended: str  # The reason why the sequence ended.
    camera: str = "{}"  # JSON: the color camera's attributes, as the server applied them.
    has_vegetation: bool = True  # False if the plants were removed from both worlds, because they differed.


def create_imported_sequence_info(town: str = UNKNOWN) -> SequenceInfo:
    """Return the metadata of a sequence in `town` that was not captured, so that nothing else about it is known."""
    return SequenceInfo(
        town=town,
        weather=UNKNOWN,
        weather_parameters="{}",
        seed=0,
        sync=UNKNOWN,
        pass_index=0,
        streets="",
        coverage=np.nan,
        ended=IMPORTED,
    )


def get_parts_directory(path: Path) -> Path:
    """Return the directory that holds a capture's finished sequences until they are joined into `path`."""
    return path.with_name(path.name + ".parts")
