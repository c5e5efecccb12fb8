"""The radiance along one ray: texture, sunlight and skylight, shadows, reflections and haze, in linear RGB."""

from typing import TypeAlias

import warp as wp

from carla_capture.townsim.render.camera_rays import (
    CameraRays,
    compute_depth_m,
    compute_inverse_incidence,
    get_pixel_ray,
)
from carla_capture.townsim.render.kernel_math import limit_color, select_min
from carla_capture.townsim.render.night_lights import NightLights, compute_night_irradiance
from carla_capture.townsim.render.rasterizer import NO_TRIANGLE, RasterView
from carla_capture.townsim.render.shadow_maps import create_shadow_sampler
from carla_capture.townsim.render.sky import SKY_SIZE
from carla_capture.townsim.render.texture_sampling import SummedAreaTables, sample_bilinear, sample_texture
from carla_capture.townsim.render.triangle_buffer import Surface, SurfaceMaterial
from carla_capture.townsim.scene.texture_drawing import ACCENT_CHANNEL, BASE_CHANNEL, GLASS_CHANNEL, WHITE_CHANNEL
from carla_capture.townsim.scene.textures import TEXTURE_INDICES, Texture
from dynafill.recording.labels import Tag

wp.set_module_options({"enable_backward": False})

ROAD_TAG = int(Tag.ROAD)
ROAD_LINE_TAG = int(Tag.ROAD_LINE)
SIDEWALK_TAG = int(Tag.SIDEWALK)

PLAIN_TEXTURE_INDEX = TEXTURE_INDICES[Texture.PLAIN]
WHITE_ALBEDO = 0.75
GLASS_ALBEDO = wp.vec3(0.015, 0.022, 0.03)
GLASS_GLOSS = 1.8

WALL_SKYLIGHT = 0.72  # The fraction of the ambient light on a vertical face.
UPWARD_SKYLIGHT_GAIN = 0.28
GROUND_BOUNCE = 0.07  # The fraction of the sunlight that the ground reflects onto a vertical face.
OVERHEAD_OCCLUSION = 0.75

NORMAL_REFLECTANCE = 0.05
GRAZING_REFLECTANCE_GAIN = 0.95
MIN_GLOSS = 0.01
MAX_SKY_REFLECTANCE = 0.6
HORIZON_BLEND = 0.15  # Below the horizon, a darkened sky substitutes for the reflected ground.
GROUND_REFLECTION_BRIGHTNESS = 0.3
SKY_REFLECTION_GAIN = 0.7
MAX_SHADOWED_HIGHLIGHT = 1.5
SUNLIT_HIGHLIGHT_GAIN = 3.0

GROUND_NOISE_SIZE = 256
GROUND_NOISE_PERIOD_M = 64.0
GROUND_NOISE_FADE_M2 = 1600.0  # The noise is halved at a depth of 40 m, because it would alias in the distance.
STAIN_CHANNEL, PUDDLE_CHANNEL, RIPPLE_CHANNEL = range(3)
GROUND_NOISE_SMOOTHNESS = (1.0, 1.3, 0.3)  # For each of these channels.
STAIN_CONTRAST = 0.08

PUDDLE_THRESHOLD = 1.3
PUDDLE_EDGE_WIDTH = 0.7
SIDEWALK_WETNESS = 0.2
ROAD_WETNESS = 0.4
PUDDLE_WETNESS_GAIN = 0.6
WET_DARKENING = 0.55
WATER_BASE_REFLECTANCE = 0.06
WATER_FRESNEL_GAIN = 1.2
MAX_WATER_REFLECTANCE = 0.85
REFLECTION_BLUR_FRACTION = 0.012  # Of the image's height.
SHARP_REFLECTION_WETNESS = 1.15  # The blur falls linearly to 0 at this wetness.

RadianceImage: TypeAlias = wp.array2d[wp.vec3]

_sample_far_shadow = create_shadow_sampler(tap_count=2)
_sample_near_shadow = create_shadow_sampler(tap_count=3)
_sample_overhead_shadow = create_shadow_sampler(tap_count=4)


@wp.struct
class ShadingContext:
    """The inputs to shading that do not depend on the pixel. The weather's fields are those of `sky.Lighting`."""

    surfaces: wp.array[Surface]
    textures: SummedAreaTables
    ground_noise: wp.array2d[wp.vec3]
    sky_image: RadianceImage
    to_sun: wp.vec3
    sun_color: wp.vec3
    ambient_color: wp.vec3
    haze_color: wp.vec3
    haze_per_m: float
    wetness: float
    night_lights: NightLights
    near_shadows: RasterView
    far_shadows: RasterView
    overhead_shadows: RasterView  # Of a light at the zenith, which approximates ambient occlusion.


@wp.func
def _sample_sky(context: ShadingContext, direction: wp.vec3) -> wp.vec3:
    half_size = 0.5 * float(SKY_SIZE - 1)
    scale = half_size / (wp.length(direction) + wp.abs(direction[2]))
    return sample_bilinear(context.sky_image, half_size + direction[0] * scale, half_size + direction[1] * scale)


@wp.func
def _sample_texel(
    context: ShadingContext, surface: Surface, camera: CameraRays, ray: wp.vec3, depth_m: float
) -> wp.vec4:
    """Return the blend weights of the texture of `surface`, averaged over the footprint of a pixel."""
    if surface.material.texture_index == PLAIN_TEXTURE_INDEX:
        return wp.vec4(1.0, 0.0, 0.0, 0.0)
    offset_m = camera.origin - surface.origin + ray * depth_m
    center_uv = surface.origin_uv + wp.vec2(wp.dot(surface.u_gradient, offset_m), wp.dot(surface.v_gradient, offset_m))

    # The ray differentials on the surface, at unit depth.
    scaled_ray = ray * compute_inverse_incidence(surface, ray)
    column_step = camera.column_step - scaled_ray * wp.dot(surface.normal, camera.column_step)
    row_step = camera.row_step - scaled_ray * wp.dot(surface.normal, camera.row_step)
    u_extent = wp.length(wp.vec2(wp.dot(surface.u_gradient, column_step), wp.dot(surface.u_gradient, row_step)))
    v_extent = wp.length(wp.vec2(wp.dot(surface.v_gradient, column_step), wp.dot(surface.v_gradient, row_step)))
    footprint_uv = wp.vec2(u_extent, v_extent) * depth_m
    return sample_texture(context.textures, surface.material.texture_index, center_uv, footprint_uv)


@wp.func
def _compute_albedo(material: SurfaceMaterial, texel: wp.vec4) -> wp.vec3:
    return (
        material.color * texel[BASE_CHANNEL]
        + wp.vec3(WHITE_ALBEDO * texel[WHITE_CHANNEL])
        + material.accent_color * texel[ACCENT_CHANNEL]
        + GLASS_ALBEDO * texel[GLASS_CHANNEL]
    )


@wp.func
def _compute_sun_visibility(context: ShadingContext, point: wp.vec3) -> float:
    near_shadow, near_weight = _sample_near_shadow(context.near_shadows, point)
    if near_weight == 1.0:
        return 1.0 - near_shadow
    far_shadow, far_weight = _sample_far_shadow(context.far_shadows, point)
    return 1.0 - wp.lerp(far_shadow * far_weight, near_shadow, near_weight)


@wp.func
def _sample_ground_noise(context: ShadingContext, point: wp.vec3, depth_m: float) -> wp.vec3:
    u = point[0] / GROUND_NOISE_PERIOD_M
    v = point[1] / GROUND_NOISE_PERIOD_M
    size = float(GROUND_NOISE_SIZE)
    noise = sample_bilinear(context.ground_noise, (u - wp.floor(u)) * size, (v - wp.floor(v)) * size)
    return noise * (GROUND_NOISE_FADE_M2 / (GROUND_NOISE_FADE_M2 + depth_m * depth_m))


@wp.func
def _compute_surface_wetness(weather_wetness: float, tag: int, puddle_noise: float) -> float:
    saturation = 2.0 * weather_wetness  # All paving is wet at a wetness of 0.5. Above that, only the puddles grow.
    puddle_weight = wp.smoothstep(0.0, PUDDLE_EDGE_WIDTH, puddle_noise + saturation - PUDDLE_THRESHOLD)
    road_wetness = ROAD_WETNESS + PUDDLE_WETNESS_GAIN * puddle_weight
    return wp.min(saturation, 1.0) * wp.where(tag == SIDEWALK_TAG, SIDEWALK_WETNESS, road_wetness)


@wp.func
def _compute_irradiance(
    context: ShadingContext, normal: wp.vec3, sun_visibility: float, sky_visibility: float
) -> wp.vec3:
    skylight = context.ambient_color * (WALL_SKYLIGHT + UPWARD_SKYLIGHT_GAIN * normal[2])
    ground_bounce = context.sun_color * (GROUND_BOUNCE * (1.0 - normal[2]))
    sunlight = context.sun_color * (sun_visibility * wp.dot(normal, context.to_sun))
    return (skylight + ground_bounce) * sky_visibility + sunlight


@wp.func
def _compute_fresnel(view_cosine: float) -> float:
    """Return Schlick's approximation of the reflectance."""
    grazing = 1.0 - view_cosine
    grazing_squared = grazing * grazing
    return NORMAL_REFLECTANCE + GRAZING_REFLECTANCE_GAIN * grazing_squared * grazing_squared * grazing


@wp.func
def _sample_sky_reflection(context: ShadingContext, direction: wp.vec3, sun_visibility: float) -> wp.vec3:
    above_horizon = wp.smoothstep(-HORIZON_BLEND, HORIZON_BLEND, direction[2])
    brightness = GROUND_REFLECTION_BRIGHTNESS + SKY_REFLECTION_GAIN * above_horizon
    max_radiance = MAX_SHADOWED_HIGHLIGHT + SUNLIT_HIGHLIGHT_GAIN * sun_visibility
    return limit_color(_sample_sky(context, direction) * brightness, max_radiance)


@wp.func
def _sample_road_reflection(
    reflection: RadianceImage, column: float, row: float, ripple: float, wetness: float
) -> wp.vec3:
    """Return `reflection` near a pixel, displaced by `ripple` and blurred vertically."""
    x = column + 0.5 * ripple
    y = row + ripple
    blur_radius = REFLECTION_BLUR_FRACTION * float(reflection.shape[0]) * (SHARP_REFLECTION_WETNESS - wetness)
    above = sample_bilinear(reflection, x, y - blur_radius)
    center = sample_bilinear(reflection, x, y)
    below = sample_bilinear(reflection, x, y + blur_radius)
    return (above + center + below) / 3.0


@wp.func
def compute_radiance(
    context: ShadingContext,
    camera: CameraRays,
    triangle_index: int,
    column: float,
    row: float,
    reflection: RadianceImage,
) -> wp.vec3:
    """Return the radiance at `column` and `row` of `camera`, where the triangle `triangle_index` or the sky is visible.

    `reflection` is the image that wet paving reflects, or an empty array.
    """
    ray = get_pixel_ray(camera, column, row)
    if triangle_index == NO_TRIANGLE:
        return _sample_sky(context, ray)
    surface = context.surfaces[triangle_index]
    material = surface.material
    normal = surface.normal
    depth_m = compute_depth_m(surface, camera, ray)
    point = camera.origin + ray * depth_m

    # Diffuse light.
    texel = _sample_texel(context, surface, camera, ray, depth_m)
    albedo = _compute_albedo(material, texel)
    sun_visibility = 0.0
    if wp.dot(normal, context.to_sun) > 0.0:
        sun_visibility = _compute_sun_visibility(context, point)
    sky_visibility = 1.0
    wetness = 0.0
    ground_noise = wp.vec3(0.0)
    if material.tag == ROAD_TAG or material.tag == ROAD_LINE_TAG or material.tag == SIDEWALK_TAG:
        overhead_shadow, overhead_weight = _sample_overhead_shadow(context.overhead_shadows, point)
        sky_visibility = 1.0 - OVERHEAD_OCCLUSION * overhead_shadow * overhead_weight
        ground_noise = _sample_ground_noise(context, point, depth_m)
        wetness = _compute_surface_wetness(context.wetness, material.tag, ground_noise[PUDDLE_CHANNEL])
        albedo *= (1.0 + STAIN_CONTRAST * ground_noise[STAIN_CHANNEL]) * (1.0 - WET_DARKENING * wetness)
    irradiance = _compute_irradiance(context, normal, sun_visibility, sky_visibility)
    if context.night_lights.lamp_brightness > 0.0:
        irradiance += compute_night_irradiance(context.night_lights, point, normal) * sky_visibility
    radiance = wp.cw_mul(albedo, irradiance + wp.vec3(material.emission))

    # Reflections.
    view_direction = ray * (1.0 / wp.length(ray))
    view_cosine = wp.abs(wp.dot(normal, view_direction))
    fresnel = _compute_fresnel(view_cosine)
    gloss = material.gloss + GLASS_GLOSS * texel[GLASS_CHANNEL]
    if gloss > MIN_GLOSS:
        reflected_direction = view_direction + normal * (2.0 * view_cosine)
        sky_radiance = _sample_sky_reflection(context, reflected_direction, sun_visibility)
        radiance = wp.lerp(radiance, sky_radiance, select_min(gloss * fresnel, MAX_SKY_REFLECTANCE))
    if wetness > 0.0 and reflection.shape[0] > 0:
        scene_radiance = _sample_road_reflection(reflection, column, row, ground_noise[RIPPLE_CHANNEL], wetness)
        water_reflectance = wp.min(WATER_BASE_REFLECTANCE + WATER_FRESNEL_GAIN * fresnel, MAX_WATER_REFLECTANCE)
        radiance = wp.lerp(radiance, scene_radiance, wetness * water_reflectance)

    optical_depth = context.haze_per_m * wp.length(ray) * depth_m
    return wp.lerp(radiance, context.haze_color, optical_depth / (1.0 + optical_depth))
