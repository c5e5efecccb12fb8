"""Runs the passes of a frame: shadow maps, the road's reflection, the camera's view, shading and encoding."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import warp as wp

from carla_capture.townsim.render.camera_rays import CameraRays
from carla_capture.townsim.render.image_passes import (
    IMAGE_COUNT,
    SAMPLES_PER_SIDE,
    shade_images,
    shade_reflection,
)
from carla_capture.townsim.render.night_lights import aim_headlights, place_street_lamps
from carla_capture.townsim.render.rasterizer import (
    EMPTY_KEY,
    TRIANGLE_INDEX_MASK,
    RasterView,
    create_raster_view,
    rasterize_clusters,
)
from carla_capture.townsim.render.ray_casting import cast_rays
from carla_capture.townsim.render.shading import GROUND_NOISE_SIZE, GROUND_NOISE_SMOOTHNESS, ShadingContext
from carla_capture.townsim.render.shadow_maps import ShadowMap
from carla_capture.townsim.render.sky import Weather, compute_lighting
from carla_capture.townsim.render.texture_sampling import create_summed_area_tables
from carla_capture.townsim.render.triangle_buffer import (
    CLUSTER_SIZE,
    MeshInstance,
    allocate_triangle_buffer,
    fill_triangle_buffer,
)
from carla_capture.townsim.scene.mesh import UP
from carla_capture.townsim.scene.texture_drawing import generate_tiling_noise
from dynafill.geometry.camera import HALF_PIXEL_OFFSET
from dynafill.recording.poses import BODY_FROM_OPTICAL, compute_carla_intrinsics

wp.config.log_level = wp.LOG_WARNING

MAX_MOVING_TRIANGLE_COUNT = 300_000
MAX_STATIC_TRIANGLE_COUNT = TRIANGLE_INDEX_MASK - MAX_MOVING_TRIANGLE_COUNT - CLUSTER_SIZE
SCRATCH_BUFFER_COUNT = 16
LIGHTING_CACHE_SIZE = 8  # A capture cycles through eight weathers by default. Each takes 3 MB.
HORIZONTAL_AXES = (1, 1, 0)

# A thumbnail cannot resolve fine shadows, so it uses shadow maps with larger texels.
MAX_THUMBNAIL_WIDTH = 64
THUMBNAIL_TEXEL_SCALE = 4


class ShadowMapSettings(NamedTuple):
    """The extent of a shadow map."""

    texel_size_m: float
    size: int  # in texels
    center_distance_m: float  # ahead of the camera


NEAR_SHADOWS = ShadowMapSettings(texel_size_m=0.07, size=576, center_distance_m=15)
FAR_SHADOWS = ShadowMapSettings(texel_size_m=0.35, size=576, center_distance_m=70)
OVERHEAD_SHADOWS = ShadowMapSettings(texel_size_m=0.25, size=320, center_distance_m=32)


class CameraSettings(NamedTuple):
    """The image size in pixels and the horizontal field of view of a pinhole camera."""

    width: int
    height: int
    fov_deg: float


class Renderer:
    """Renders the `static_mesh` and `textures` of one scene. `seed` determines north, the clouds and the puddles."""

    def __init__(self, static_mesh: np.ndarray, textures: np.ndarray, seed: int) -> None:
        if len(static_mesh) > MAX_STATIC_TRIANGLE_COUNT:
            raise ValueError(
                f"static_mesh must have at most {MAX_STATIC_TRIANGLE_COUNT} triangles, got {len(static_mesh)}"
            )
        self._compute_lighting = lru_cache(LIGHTING_CACHE_SIZE)(partial(compute_lighting, seed=seed))
        self._static_mesh = static_mesh
        self._weather: Weather | None = None
        self._triangles = allocate_triangle_buffer(len(static_mesh) + CLUSTER_SIZE + MAX_MOVING_TRIANGLE_COUNT)
        static_instance = MeshInstance(static_mesh, np.eye(4))
        self._static_clusters = fill_triangle_buffer(self._triangles, [static_instance], first_cluster=0)
        self._shadow_maps = self._create_shadow_maps(texel_scale=1)
        self._thumbnail_shadow_maps = self._create_shadow_maps(THUMBNAIL_TEXEL_SCALE)
        self._context = ShadingContext()
        self._context.surfaces = self._triangles.surfaces
        self._context.textures = create_summed_area_tables(textures)
        self._context.ground_noise = _generate_ground_noise(seed)

    def render_images(
        self,
        instances: list[MeshInstance],
        weather: Weather,
        world_from_body: np.ndarray,
        camera: CameraSettings,
        road_height_m: float,
        exposure: float,
        world_from_lit_vehicle: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return RGB, depth and tags in CARLA's encodings, uint8 [3, H, W, BGRA]. The next call may overwrite them.

        The images show the static mesh and `instances` in `weather`, from `camera` at `world_from_body` [4, 4]. A wet
        road reflects in the plane z = `road_height_m`. `exposure` is a factor on the radiance. At night, the
        headlights of the vehicle at `world_from_lit_vehicle` [4, 4] light the scene.
        """
        self._set_weather(weather)
        aim_headlights(self._context.night_lights, world_from_lit_vehicle)
        moving_clusters = fill_triangle_buffer(self._triangles, instances, self._static_clusters.stop)
        self._update_shadows(moving_clusters, world_from_body, camera, road_height_m)

        all_clusters = range(moving_clusters.stop)
        world_from_camera = world_from_body @ BODY_FROM_OPTICAL
        reflection = self._render_reflection(all_clusters, world_from_camera, camera, road_height_m)
        keys = self._rasterize_view(all_clusters, world_from_camera, camera, SAMPLES_PER_SIDE)
        rays = _create_camera_rays(world_from_camera, camera)
        shape = (camera.height, camera.width)
        images = _get_scratch_buffer("images", (IMAGE_COUNT, *shape), wp.int32)
        wp.launch(shade_images, shape, [self._context, rays, keys, reflection, exposure, images])
        return images.numpy()[..., None].view(np.uint8)

    def measure_ranges_m(
        self, instances: list[MeshInstance], world_from_body: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """Return the range [R] to the static mesh and `instances`, or infinity, along the unit `directions` [R, 3].

        The rays start at the origin of `world_from_body` [4, 4], and are in its axes.
        """
        moving_clusters = fill_triangle_buffer(self._triangles, instances, self._static_clusters.stop)
        return cast_rays(self._triangles, range(moving_clusters.stop), world_from_body, directions)

    def _create_shadow_maps(self, texel_scale: int) -> dict[ShadowMapSettings, ShadowMap]:
        shadow_maps = {}
        for settings in (NEAR_SHADOWS, FAR_SHADOWS, OVERHEAD_SHADOWS):
            texel_size_m = settings.texel_size_m * texel_scale
            size = settings.size // texel_scale
            shadow_maps[settings] = ShadowMap(self._triangles, self._static_clusters, texel_size_m, size)
        return shadow_maps

    def _set_weather(self, weather: Weather) -> None:
        if weather == self._weather:
            return
        self._weather = weather
        lighting = self._compute_lighting(weather)
        self._context.to_sun = wp.vec3(lighting.to_sun)
        self._context.sun_color = wp.vec3(lighting.sun_color)
        self._context.ambient_color = wp.vec3(lighting.ambient_color)
        self._context.haze_color = wp.vec3(lighting.haze_color)
        self._context.haze_per_m = float(lighting.haze_per_m)
        self._context.wetness = float(lighting.wetness)
        self._context.sky_image = wp.array(lighting.sky_image, dtype=wp.vec3)
        night_lights = self._context.night_lights
        night_lights.lamp_brightness = float(lighting.darkness)
        if lighting.darkness > 0 and night_lights.lamp_positions_m is None:
            place_street_lamps(night_lights, self._static_mesh)

    def _update_shadows(
        self, moving_clusters: range, world_from_body: np.ndarray, camera: CameraSettings, road_height_m: float
    ) -> None:
        shadow_maps = self._thumbnail_shadow_maps if camera.width <= MAX_THUMBNAIL_WIDTH else self._shadow_maps
        road_point = world_from_body[:3, 3] * HORIZONTAL_AXES + road_height_m * UP
        forward = world_from_body[:3, 0] * HORIZONTAL_AXES

        def render_shadow_map(settings: ShadowMapSettings, to_light: tuple[float, ...]) -> RasterView:
            center = road_point + settings.center_distance_m * forward
            return shadow_maps[settings].render_view(moving_clusters, to_light, center)

        to_sun = tuple(self._context.to_sun)
        self._context.near_shadows = render_shadow_map(NEAR_SHADOWS, to_sun)
        self._context.far_shadows = render_shadow_map(FAR_SHADOWS, to_sun)
        self._context.overhead_shadows = render_shadow_map(OVERHEAD_SHADOWS, tuple(UP))

    def _render_reflection(
        self, clusters: range, world_from_camera: np.ndarray, camera: CameraSettings, road_height_m: float
    ) -> wp.array:
        """Return the radiance [H, W] that a level wet road reflects, or an empty array in dry weather."""
        empty_image = _get_scratch_buffer("empty", (0, 0), wp.vec3)
        if not self._context.wetness > 0:
            return empty_image
        mirror_transform = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 2 * road_height_m], [0, 0, 0, 1]])
        world_from_mirrored_camera = mirror_transform @ world_from_camera
        keys = self._rasterize_view(clusters, world_from_mirrored_camera, camera, samples_per_side=1)
        rays = _create_camera_rays(world_from_mirrored_camera, camera)
        shape = (camera.height, camera.width)
        reflection = _get_scratch_buffer("reflection", shape, wp.vec3)
        wp.launch(shade_reflection, shape, [self._context, rays, keys, empty_image, reflection])
        return reflection

    def _rasterize_view(
        self, clusters: range, world_from_camera: np.ndarray, camera: CameraSettings, samples_per_side: int
    ) -> wp.array:
        """Return the keys of a perspective view, with `samples_per_side` × `samples_per_side` in each pixel."""
        shape = (camera.height * samples_per_side, camera.width * samples_per_side)
        keys = _get_scratch_buffer("keys", shape, wp.int64)
        keys.fill_(EMPTY_KEY)
        projection = _compute_intrinsics(camera, samples_per_side) @ np.linalg.inv(world_from_camera)[:3]  # [3, 4]
        clip_from_world = np.vstack([projection, [0, 0, 0, 1]])  # The proximity is the inverse depth.
        view = create_raster_view(clip_from_world, world_from_camera[:, 3], keys)
        rasterize_clusters(self._triangles, clusters, view)
        return keys


@lru_cache(SCRATCH_BUFFER_COUNT)
def _get_scratch_buffer(_name: str, shape: tuple[int, ...], dtype: type) -> wp.array:
    """Return an array that is reused between frames. `_name` distinguishes arrays of the same `shape` and `dtype`."""
    return wp.zeros(shape, dtype)


def _generate_ground_noise(seed: int) -> wp.array:
    rng = np.random.default_rng(seed)
    channels = [generate_tiling_noise(rng, GROUND_NOISE_SIZE, smoothness) for smoothness in GROUND_NOISE_SMOOTHNESS]
    noise = np.stack(channels, axis=-1)  # [size, size, 3]
    padded_noise = np.pad(noise, ((0, 1), (0, 1), (0, 0)), "wrap")  # Interpolation continues across the period.
    return wp.array(padded_noise, dtype=wp.vec3)


@lru_cache(SCRATCH_BUFFER_COUNT)
def _compute_intrinsics(camera: CameraSettings, samples_per_side: int) -> np.ndarray:
    """Return the intrinsics [3, 3] of the sample grid, in which the center of sample i has coordinate i."""
    width = camera.width * samples_per_side
    height = camera.height * samples_per_side
    return compute_carla_intrinsics(width, height, camera.fov_deg) - HALF_PIXEL_OFFSET


def _create_camera_rays(world_from_camera: np.ndarray, camera: CameraSettings) -> CameraRays:
    ray_from_pixel = world_from_camera[:3, :3] @ np.linalg.inv(_compute_intrinsics(camera, samples_per_side=1))
    rays = CameraRays()
    rays.origin = wp.vec3(world_from_camera[:3, 3])
    rays.column_step = wp.vec3(ray_from_pixel[:, 0])
    rays.row_step = wp.vec3(ray_from_pixel[:, 1])
    rays.top_left_ray = wp.vec3(ray_from_pixel[:, 2])
    return rays
