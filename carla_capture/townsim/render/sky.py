"""Conversion of CARLA's weather parameters into lights, haze and an image of the sky. Colors are linear RGB."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.texture_drawing import generate_tiling_noise

SKY_SIZE = 512

SUN_ALTITUDE_RANGE_DEG = (3, 90)  # The shadow maps need a sun above the horizon.
MOON_ALTITUDE_DEG = 50  # The moon takes the sun's place once it is dark.
SUNSET_START_ALTITUDE_DEG = 40
SUNSET_TRANSITION_DEG = 28
TWILIGHT_ALTITUDE_RANGE_DEG = (-8, 8)
OVERCAST_SUN_EXPONENT = 1.3
OVERCAST_AMBIENT_GAIN = 0.7
HORIZON_FALLOFF = 3.5

CLOUD_NOISE_SIZE = 512
CLOUD_LAYER_SCALE_TEXELS = 75
CLOUD_LAYER_CURVATURE = 0.15  # Keeps the layer's coordinates finite at the horizon.
CLOUD_THICKNESS_GAIN = 3.4
CLOUD_THRESHOLD = 1.25  # In standard deviations of the noise.
CLOUD_ABSORPTION = 0.45
CLOUD_HORIZON_FADE = 8

CLEAR_HAZE_PER_M = 0.0012
OVERCAST_HAZE_PER_M = 0.0015
FOG_HAZE_PER_M = 0.0003  # For each percent of fog density.
FOG_DISTANCE_RANGE_M = (10, 100)  # Fog that starts farther away is drawn as thinner fog, down to the next fraction.
DISTANT_FOG_FRACTION = 0.1
THICK_FOG_DENSITY_RANGE = (10, 70)  # Over these percentages, fog comes to hide the sky and the sun.
MAX_FOG_OPACITY = 0.9
THICK_FOG_HAZE_PER_M = 0.02


class Weather(NamedTuple):
    """CARLA's `WeatherParameters`, in its order and units. The defaults are ClearNoon."""

    cloudiness: float = 5.0
    precipitation: float = 0.0
    precipitation_deposits: float = 0.0
    wind_intensity: float = 10.0
    sun_azimuth_angle: float = -1.0
    sun_altitude_angle: float = 45.0
    fog_density: float = 2.0
    fog_distance: float = 0.75
    fog_falloff: float = 0.1
    wetness: float = 0.0
    scattering_intensity: float = 1.0
    mie_scattering_scale: float = 0.03
    rayleigh_scattering_scale: float = 0.0331
    dust_storm: float = 0.0


class LightPalette(NamedTuple):
    """The colors of one component of daylight."""

    noon: tuple[float, float, float]
    sunset: tuple[float, float, float]
    night: tuple[float, float, float]
    overcast_desaturation: float


SUN_PALETTE = LightPalette((1.9, 1.78, 1.58), (2.3, 1.4, 0.72), (0.03, 0.04, 0.06), 0.3)
AMBIENT_PALETTE = LightPalette((0.42, 0.52, 0.7), (0.4, 0.41, 0.55), (0.03, 0.036, 0.056), 1.0)
HORIZON_PALETTE = LightPalette((0.6, 0.74, 0.92), (0.95, 0.64, 0.44), (0.012, 0.014, 0.022), 0.8)
ZENITH_PALETTE = LightPalette((0.1, 0.26, 0.72), (0.11, 0.18, 0.44), (0.001, 0.002, 0.007), 0.7)
CLOUD_PALETTE = LightPalette((0.95, 0.95, 0.97), (0.9, 0.62, 0.52), (0.011, 0.011, 0.014), 0.3)


@dataclass(frozen=True)
class Lighting:
    """The inputs to shading that depend on the weather."""

    to_sun: np.ndarray  # [3], a unit vector
    sun_color: np.ndarray  # [3]
    ambient_color: np.ndarray  # [3]
    haze_color: np.ndarray  # [3]
    haze_per_m: float
    wetness: float  # 0 to 1
    darkness: float  # 0 by day, and 1 at night
    sky_image: np.ndarray  # [SKY_SIZE, SKY_SIZE, 3], the upper hemisphere in the projection (x, y) / (1 + z)


def compute_lighting(weather: Weather, seed: int) -> Lighting:
    """Return the lighting in `weather`. `seed` determines the direction of north and the shapes of the clouds."""
    rng = np.random.default_rng(seed)
    azimuth_rad = np.radians(weather.sun_azimuth_angle) + rng.uniform(0, 2 * np.pi)
    darkness = _compute_darkness(weather)
    sun_altitude_deg = np.clip(weather.sun_altitude_angle, *SUN_ALTITUDE_RANGE_DEG)
    altitude_rad = np.radians(MOON_ALTITUDE_DEG if darkness == 1 else sun_altitude_deg)
    cos_altitude = np.cos(altitude_rad)
    to_sun = np.array([np.cos(azimuth_rad) * cos_altitude, np.sin(azimuth_rad) * cos_altitude, np.sin(altitude_rad)])

    cloud_cover = _get_cloud_cover(weather)
    sun_color = _compute_color(SUN_PALETTE, weather) * (1 - cloud_cover) ** OVERCAST_SUN_EXPONENT
    fog_density = weather.fog_density * np.interp(weather.fog_distance, FOG_DISTANCE_RANGE_M, (1, DISTANT_FOG_FRACTION))
    fog_opacity = float(np.interp(fog_density, THICK_FOG_DENSITY_RANGE, (0, MAX_FOG_OPACITY)))
    fog_per_m = FOG_HAZE_PER_M * fog_density + THICK_FOG_HAZE_PER_M * fog_opacity
    horizon_color = _compute_color(HORIZON_PALETTE, weather)
    haze_color = _interpolate_colors(horizon_color, horizon_color.mean(), fog_opacity)
    sky_image = _draw_sky(weather, to_sun, sun_color, rng)
    wetness_percent = max(weather.precipitation_deposits, weather.wetness)
    return Lighting(
        to_sun=to_sun,
        sun_color=sun_color * (1 - fog_opacity),
        ambient_color=_compute_color(AMBIENT_PALETTE, weather) * (1 + OVERCAST_AMBIENT_GAIN * cloud_cover),
        haze_color=haze_color,
        haze_per_m=CLEAR_HAZE_PER_M + OVERCAST_HAZE_PER_M * cloud_cover + fog_per_m,
        wetness=np.clip(wetness_percent / 100, 0, 1),
        darkness=darkness,
        sky_image=_interpolate_colors(sky_image, haze_color.astype(np.float32), fog_opacity),
    )


def _get_cloud_cover(weather: Weather) -> float:
    # A NumPy float64, which promotes the float32 arrays that it meets. A Python float would not.
    return np.clip(weather.cloudiness / 100, 0, 1)


def _compute_darkness(weather: Weather) -> float:
    return np.interp(weather.sun_altitude_angle, TWILIGHT_ALTITUDE_RANGE_DEG, (1, 0))


def _compute_color(palette: LightPalette, weather: Weather) -> np.ndarray:
    sunset_weight = np.clip((SUNSET_START_ALTITUDE_DEG - weather.sun_altitude_angle) / SUNSET_TRANSITION_DEG, 0, 1)
    desaturation = palette.overcast_desaturation * _get_cloud_cover(weather)
    day_color = _interpolate_colors(np.array(palette.noon), np.array(palette.sunset), sunset_weight)
    color = _interpolate_colors(day_color, np.array(palette.night), _compute_darkness(weather))
    return _interpolate_colors(color, color.mean(), desaturation)


def _draw_sky(weather: Weather, to_sun: np.ndarray, sun_color: np.ndarray, rng: Generator) -> np.ndarray:
    directions = _compute_sky_directions()  # [size, size, 3]
    altitude_sine = directions[..., 2:].clip(0)  # [size, size, 1]
    sun_cosine = (directions @ to_sun).clip(0)[..., None]  # [size, size, 1]

    horizon_color = _compute_color(HORIZON_PALETTE, weather)
    zenith_color = _compute_color(ZENITH_PALETTE, weather)
    zenith_weight = 1 - np.exp(-HORIZON_FALLOFF * altitude_sine)
    sun_glow = 0.1 * sun_cosine**6 + 0.35 * sun_cosine**60 + 8 * sun_cosine**3000  # halo, corona and disk
    clear_sky = _interpolate_colors(horizon_color, zenith_color, zenith_weight) + sun_color * sun_glow

    cloud_noise = generate_tiling_noise(rng, CLOUD_NOISE_SIZE, smoothness=1.55)
    layer_offsets = CLOUD_LAYER_SCALE_TEXELS * directions[..., :2] / (altitude_sine + CLOUD_LAYER_CURVATURE)
    layer_texels = CLOUD_NOISE_SIZE // 2 + layer_offsets  # [size, size, 2]
    layer_noise = cv2.remap(cloud_noise, layer_texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    thickness = layer_noise[..., None] + CLOUD_THICKNESS_GAIN * _get_cloud_cover(weather) - CLOUD_THRESHOLD
    forward_scattering = 0.5 * sun_color * sun_cosine**8
    lit_cloud_color = _compute_color(CLOUD_PALETTE, weather) + forward_scattering
    cloud_color = lit_cloud_color / (1 + CLOUD_ABSORPTION * thickness.clip(0))
    cloud_opacity = thickness.clip(0, 1) * (CLOUD_HORIZON_FADE * altitude_sine).clip(0, 1)
    return _interpolate_colors(clear_sky, cloud_color, cloud_opacity).astype(np.float32)


def _compute_sky_directions() -> np.ndarray:
    """Return the unit vector of each texel of the sky image, by the inverse stereographic projection."""
    coordinates = np.linspace(-1, 1, SKY_SIZE, dtype=np.float32)
    x, y = np.meshgrid(coordinates, coordinates)
    directions = np.stack([2 * x, 2 * y, 1 - x * x - y * y], axis=-1)
    lengths = 1 + x * x + y * y
    return directions / lengths[..., None]


def _interpolate_colors(start: np.ndarray, end: np.ndarray, end_weight: np.ndarray | float) -> np.ndarray:
    return start + (end - start) * end_weight
