"""The ray-cast LiDAR, with the scan pattern, the intensity and the random losses of CARLA's."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Self

import msgspec
import numpy as np
from msgspec import Meta

from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.protocol import LIDAR_HEADER, AttributeType, SensorReading, define_attribute
from carla_capture.townsim.sensors.base import SENSOR_TICK_ATTRIBUTE, SensorContext, SimulatedSensor
from carla_capture.townsim.sensors.view_rendering import measure_ranges_m
from carla_capture.townsim.simulation.world import Actor
from dynafill.recording.poses import convert_pose_to_matrix

MAX_RAYS_PER_CHANNEL = 20_000  # in one tick, however long it is

Probability = Annotated[float, Meta(ge=0, le=1)]
ElevationDeg = Annotated[float, Meta(ge=-90, le=90)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e6)]


class LidarSettings(msgspec.Struct, frozen=True):
    """The attributes of `sensor.lidar.ray_cast`, with CARLA's names and defaults."""

    channels: Annotated[int, Meta(ge=1, le=256)] = 32
    range: NonNegativeFloat = 10.0  # in meters
    points_per_second: Annotated[int, Meta(ge=0, le=10**8)] = 56_000
    rotation_frequency: NonNegativeFloat = 10.0
    upper_fov: ElevationDeg = 10.0
    lower_fov: ElevationDeg = -30.0
    horizontal_fov: Annotated[float, Meta(gt=0, le=360)] = 360.0
    atmosphere_attenuation_rate: NonNegativeFloat = 0.004  # per meter
    dropoff_general_rate: Probability = 0.45
    dropoff_intensity_limit: Annotated[float, Meta(gt=0, le=1e6)] = 0.8
    dropoff_zero_intensity: Probability = 0.4
    noise_stddev: NonNegativeFloat = 0.0  # of the range, in meters
    noise_seed: Annotated[int, Meta(ge=0)] = 0


LIDAR_ATTRIBUTES = [
    SENSOR_TICK_ATTRIBUTE,
    *(
        define_attribute(name, AttributeType.INT if isinstance(default, int) else AttributeType.FLOAT, default)
        for name, default in msgspec.structs.asdict(LidarSettings()).items()
    ),
]


class SimulatedLidar(SimulatedSensor):
    """A LiDAR whose reading is the sector that it sweeps in one tick, from its pose at the end of that tick."""

    def __init__(self, actor: Actor, context: SensorContext) -> None:
        super().__init__(actor, context)
        try:
            self._settings = msgspec.convert(actor.description.attribute_values, LidarSettings, strict=False)
        except msgspec.ValidationError as error:
            raise RpcRequestError(f"invalid LiDAR attribute: {error}") from None
        self._rng = np.random.default_rng(self._settings.noise_seed)
        self._azimuth_deg = 0.0  # at which the next sector starts, from the left edge of the field of view
        self._time_step_s = 0.0

    def advance_timer(self, time_step_s: float) -> bool:
        """Let `time_step_s` pass, and return whether a reading is due."""
        self._time_step_s = time_step_s
        return super().advance_timer(time_step_s)

    @classmethod
    def read_sensors(cls, sensors: list[Self], frame: int) -> Iterator[SensorReading]:
        """Yield the scan at `frame` of each of `sensors`."""
        for sensor in sensors:
            world = sensor.context.world
            pose = world.get_world_pose(sensor.actor)
            yield SensorReading(sensor.actor.id, frame, world.time_s, pose, sensor._scan_sector(pose))

    def _scan_sector(self, pose: np.ndarray) -> np.ndarray:
        """Return the bytes of the header, the point count of each channel, and the points [P, 4] seen from `pose`."""
        settings = self._settings
        sweep_deg = settings.rotation_frequency * settings.horizontal_fov * self._time_step_s
        points_per_channel = settings.points_per_second * self._time_step_s / settings.channels
        ray_count = min(int(points_per_channel + 0.5), MAX_RAYS_PER_CHANNEL)
        directions = _compute_ray_directions(settings, self._azimuth_deg, sweep_deg, ray_count)  # [R, 3]
        self._azimuth_deg = (self._azimuth_deg + sweep_deg) % settings.horizontal_fov

        ranges_m = measure_ranges_m(self.context.world, convert_pose_to_matrix(pose), directions)  # [R]
        hit_indices = np.flatnonzero(ranges_m <= settings.range)  # [H]
        intensities = np.exp(-settings.atmosphere_attenuation_rate * ranges_m[hit_indices])  # [H]
        is_kept = self._sample_detections(intensities)
        ray_indices = hit_indices[is_kept]  # [P]
        noisy_ranges_m = self._rng.normal(ranges_m[ray_indices], settings.noise_stddev)
        positions_m = directions.take(ray_indices, axis=0) * noisy_ranges_m[:, None]
        points = np.column_stack([positions_m, intensities[is_kept]]).astype("<f4")  # [P, 4]

        header = LIDAR_HEADER.pack(np.radians(self._azimuth_deg), settings.channels)
        point_counts = np.bincount(ray_indices // max(ray_count, 1), minlength=settings.channels).astype("<u4")
        return np.frombuffer(header + point_counts.tobytes() + points.tobytes(), np.uint8)

    def _sample_detections(self, intensities: np.ndarray) -> np.ndarray:
        """Return whether each hit of `intensities` [H] is detected. Weak ones are lost more often."""
        settings = self._settings
        weakness = (1 - intensities / settings.dropoff_intensity_limit).clip(0)
        probabilities = (1 - settings.dropoff_general_rate) * (1 - settings.dropoff_zero_intensity * weakness)
        return self._rng.random(len(intensities)) < probabilities


@lru_cache(maxsize=1)  # a LiDAR that turns once in each tick repeats its rays
def _compute_ray_directions(settings: LidarSettings, start_deg: float, sweep_deg: float, ray_count: int) -> np.ndarray:
    """Return unit vectors [channels × `ray_count`, 3], from the top channel down, and in each from left to right."""
    azimuths_deg = start_deg + np.linspace(0, sweep_deg, ray_count, endpoint=False)
    azimuths_rad = np.radians(azimuths_deg % settings.horizontal_fov - settings.horizontal_fov / 2)
    elevations_rad = np.radians(np.linspace(settings.upper_fov, settings.lower_fov, settings.channels))
    x = np.outer(np.cos(elevations_rad), np.cos(azimuths_rad))
    y = np.outer(np.cos(elevations_rad), np.sin(azimuths_rad))
    z = np.sin(elevations_rad).repeat(ray_count)
    return np.column_stack([x.ravel(), y.ravel(), z])
