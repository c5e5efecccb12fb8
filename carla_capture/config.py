"""The configuration of a capture, and the profiles that hold what differs between the simulators."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from carla_capture.errors import CaptureError
from dynafill.common.yaml_config import convert_config, read_config_values

TICK_INTERVAL_S = 0.05  # the Traffic Manager's controllers assume this time step
TICKS_PER_FRAME = 2
LOAD_TIMEOUT_S = 120.0  # for loading a map, and for rendering the first frame

# The paper's eight presets, ordered so that neighbors differ most.
WEATHERS = (
    "ClearNoon",
    "WetCloudySunset",
    "WetNoon",
    "ClearSunset",
    "WetCloudyNoon",
    "CloudySunset",
    "WetSunset",
    "CloudyNoon",
)

# CARLA's other presets, and two of daytime fog, for which CARLA has none.
OPTIONAL_WEATHERS = (
    "SoftRainNoon",
    "MidRainyNoon",
    "HardRainNoon",
    "SoftRainSunset",
    "MidRainSunset",
    "HardRainSunset",
    "ClearNight",
    "CloudyNight",
    "WetNight",
    "WetCloudyNight",
    "SoftRainNight",
    "MidRainyNight",
    "HardRainNight",
    "DustStorm",
    "FoggyNoon",
    "FoggySunset",
)

MIN_IMAGE_SIDE = 32
MAX_IMAGE_SIDE = 2048
SIZE_PATTERN = re.compile(r"([0-9]{1,9})(?:[x×]([0-9]{1,9}))?", re.IGNORECASE)

# The stored keys that may change when a capture resumes: stop conditions, timeouts, and what each sequence stores.
ADJUSTABLE_KEYS = (
    "passes",
    "pairs",
    "max_frames",
    "timeout_s",
    "blocked_s",
    "restart_minutes",
    "restart_loads",
    "sync",
)

PositiveCount = Annotated[int, Meta(ge=1, le=10**9)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e6)]
DensityPerKm = Annotated[float, Meta(ge=0, le=80)]
MountOffset = Annotated[float, Meta(ge=-100, le=100)]
MountAngle = Annotated[float, Meta(ge=-180, le=180)]
MountPitch = Annotated[float, Meta(ge=-60, le=60)]  # poses are compared by Euler angles, which degenerate at 90°
RandomSeed = Annotated[int, Meta(ge=0, lt=2**32)]


class SimulatorType(StrEnum):
    """The kind of server. The values are stored in recordings."""

    CARLA = "carla"
    BUILTIN = "builtin"


class SyncMode(StrEnum):
    """What the static world's ego copies from the dynamic world's. The values are stored in recordings."""

    CONTROLS = "controls"
    POSE = "pose"


class OptionalSensor(StrEnum):
    """A sensor that is recorded on request. The values are stored in recordings."""

    INSTANCES = "instances"
    LIDAR = "lidar"


class Resolution(NamedTuple):
    """The size of the images in pixels."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width} px" if self.width == self.height else f"{self.width}×{self.height} px"


class SimulatorProfile(NamedTuple):
    """The defaults and the timing of one type of simulator."""

    display_name: str
    default_size: int  # pixels per side
    spawn_settling_frames: int  # that are not recorded after the actors have spawned
    weather_settling_frames: int  # that are not recorded after a change of weather
    shutter_speed: float | None  # 1/s, or None if it has to be measured
    renders_on_demand: bool  # its cameras keep `sensor_tick` exactly, and lose no image when stopped and started
    needs_periodic_restart: bool  # it leaks memory, so it is restarted before it crashes
    has_proxy_meshes: bool  # it renders depth and labels from other meshes, so each blueprint's mask is tested
    has_collisions: bool  # so a long vehicle can get stuck in a narrow junction
    has_fixed_time_lights: bool  # they ignore the traffic, so capture switches them itself


PROFILES = {
    SimulatorType.CARLA: SimulatorProfile(
        display_name="CARLA",
        default_size=512,
        spawn_settling_frames=30,
        weather_settling_frames=5,
        shutter_speed=None,
        renders_on_demand=False,
        needs_periodic_restart=True,
        has_proxy_meshes=True,
        has_collisions=True,
        has_fixed_time_lights=True,
    ),
    SimulatorType.BUILTIN: SimulatorProfile(
        display_name="townsim, the built-in simulator",
        default_size=256,
        spawn_settling_frames=1,
        weather_settling_frames=0,
        shutter_speed=1000.0,
        renders_on_demand=True,
        needs_periodic_restart=False,
        has_proxy_meshes=False,
        has_collisions=False,
        has_fixed_time_lights=False,
    ),
}


class Shard(NamedTuple):
    """One of the independent jobs of a capture. It is stored as a list, so the order of the fields is fixed."""

    number: PositiveCount  # starts at 1
    total: PositiveCount
    towns: str  # of all shards, separated by commas; they are assigned round-robin

    @property
    def number_in_town(self) -> int:
        """This shard's number, starting at 1, among the shards of its town."""
        return (self.number - 1) // self._town_count + 1

    @property
    def total_in_town(self) -> int:
        """The number of shards of this shard's town."""
        town_index = (self.number - 1) % self._town_count
        return len(range(town_index, self.total, self._town_count))

    @property
    def _town_count(self) -> int:
        return self.towns.count(",") + 1


class PairTolerances(msgspec.Struct, frozen=True, kw_only=True):
    """How much the dynamic and the static view of a pair may differ."""

    max_drift_m: Annotated[float, Meta(ge=0)] = 0.005
    max_drift_deg: Annotated[float, Meta(ge=0)] = 0.01
    max_disagreement: Annotated[float, Meta(ge=0, le=1)] = 0.005  # a fraction of the image


class CaptureConfig(PairTolerances, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of a capture, which docs/capture.md describes.

    A recording stores them as JSON. Resuming compares them by key, and merging by key and order, so keep both.
    """

    town: str = "Town01"  # or several, separated by commas, until they are assigned to shards
    shard: Shard | None = None
    size: int | str | None = None  # the side of a square, or WIDTHxHEIGHT; None selects the profile's
    seed: RandomSeed = 0
    scenery_seed: RandomSeed = msgspec.field(default=0, name="scenery")  # of a townsim that capture starts
    sync: SyncMode = SyncMode.CONTROLS
    passes: PositiveCount = 1
    pairs: PositiveCount | None = None
    max_frames: PositiveCount | None = None
    weathers: Annotated[tuple[str, ...], Meta(min_length=1)] = WEATHERS
    fov_deg: Annotated[float, Meta(ge=10, le=150)] = 90.0
    mount_m: tuple[MountOffset, MountOffset, MountOffset] = (2.0, 0.0, 1.8)
    shutter_speed: PositiveFloat | None = None  # 1/s, at ISO 100 and f/1.4; None selects the profile's
    vehicles_per_km: DensityPerKm = 16.0
    walkers_per_km: DensityPerKm = 20.0
    sequence_frames: Annotated[int, Meta(ge=2, le=1000)] = 300
    profile: SimulatorType | None = None  # None selects the simulator's own
    server_version: Annotated[str, Meta(pattern=r"^[0-9]+\.[0-9]+\.[0-9]+$")] | None = None  # None: the client's
    timeout_s: PositiveFloat = 30.0
    blocked_timeout_s: PositiveFloat = msgspec.field(default=90.0, name="blocked_s")  # in simulated time
    restart_minutes: PositiveFloat = 60.0
    restart_loads: PositiveCount = 10

    # Version 0.1.0 lacked the keys from here on, so a recording stores them only if they differ from their defaults.
    mount_deg: tuple[MountAngle, MountPitch, MountAngle] = (0.0, 0.0, 0.0)  # roll, pitch and yaw
    sensors: tuple[OptionalSensor, ...] = ()

    @property
    def towns(self) -> list[str]:
        """The names in `town`."""
        return self.town.split(",")

    @property
    def simulator_profile(self) -> SimulatorProfile:
        """The profile that `profile` names, or CARLA's while the simulator is unknown."""
        return PROFILES[self.profile or SimulatorType.CARLA]

    @property
    def resolution(self) -> Resolution:
        """The size of the images: `size`, or the profile's default."""
        return _parse_resolution(self.size or self.simulator_profile.default_size)

    def resolve_defaults(self, simulator: SimulatorType) -> "CaptureConfig":
        """Return a copy in which an unset `profile` and `size` have their defaults for `simulator`."""
        config = msgspec.structs.replace(self, profile=self.profile or simulator)
        return msgspec.structs.replace(config, size=config.size or config.simulator_profile.default_size)


def load_capture_config(config_path: Path | None, overrides: dict[str, object]) -> CaptureConfig:
    """Return the defaults, overridden by the YAML file at `config_path`, then by the `overrides` that are not None."""
    values = read_config_values(config_path, overrides)
    towns = values.get("town")
    if isinstance(towns, list) and towns and all(isinstance(town, str) for town in towns):
        values["town"] = ",".join(towns)
    for key in ("weathers", "sensors"):
        if isinstance(values.get(key), str):
            values[key] = [name.strip() for name in values[key].split(",")]
    _validate_sensor_names(values.get("sensors"))
    config = convert_config(CaptureConfig, values, config_path)
    if config.shard:
        raise CaptureError(f"{config_path} must not set `shard`: use --shard K/N instead")
    weathers = [_resolve_weather_name(name) for name in config.weathers]
    # Each value has one spelling, because resuming compares the stored values.
    return msgspec.structs.replace(
        config,
        size=None if config.size is None else _normalize_size(config.size),
        weathers=tuple(dict.fromkeys(weathers)),
        sensors=tuple(sorted(set(config.sensors))),
    )


def validate_keys_have_effect(
    config: CaptureConfig, started_simulator: SimulatorType | None, *, is_resuming: bool = False
) -> None:
    """Raise `CaptureError` if `config` changes a key that the capture would ignore.

    `started_simulator` is the type of server that capture starts, or None with `--servers`. If `is_resuming`,
    `scenery` is accepted, because it must equal the stored value.
    """
    defaults = CaptureConfig()
    if config.pairs and config.passes != defaults.passes:
        raise CaptureError("`passes` has no effect with `pairs`, which drives as many passes as it needs: remove one")

    starts_townsim = started_simulator is SimulatorType.BUILTIN
    if config.scenery_seed != defaults.scenery_seed and not starts_townsim and not is_resuming:
        raise CaptureError("`scenery` has no effect unless capture starts townsim: remove it, or use --sim builtin")

    if started_simulator and PROFILES[config.profile or started_simulator].needs_periodic_restart:
        return
    for key in ("restart_minutes", "restart_loads"):
        if getattr(config, key) != getattr(defaults, key):
            raise CaptureError(f"`{key}` has no effect unless capture starts servers with CARLA's `profile`: remove it")


def _parse_resolution(size: int | str) -> Resolution:
    match = SIZE_PATTERN.fullmatch(str(size))
    if not match:
        raise CaptureError(f"`size` (--size) must be a number or WIDTHxHEIGHT, as in 1242x375, got {size!r}")
    resolution = Resolution(int(match[1]), int(match[2] or match[1]))
    if min(resolution) < MIN_IMAGE_SIDE or max(resolution) > MAX_IMAGE_SIDE:
        raise CaptureError(f"`size` (--size) must have sides from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE}, got {size}")
    return resolution


def _normalize_size(size: int | str) -> int | str:
    width, height = _parse_resolution(size)
    return width if width == height else f"{width}x{height}"


def _validate_sensor_names(names: object) -> None:
    for name in names if isinstance(names, list) else ():
        if name not in tuple(OptionalSensor):
            raise CaptureError(f"`sensors` must be a list of {' and '.join(OptionalSensor)}, got {name!r}")


def _resolve_weather_name(name: str) -> str:
    weathers = WEATHERS + OPTIONAL_WEATHERS
    for weather in weathers:
        if weather.lower() == name.lower():
            return weather
    raise CaptureError(f"unknown weather {name!r}: choose from {', '.join(weathers)}")
