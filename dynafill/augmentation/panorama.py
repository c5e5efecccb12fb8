"""Replaces the background of a pair with a real panorama, which a rotating camera sees.

The simulator's masks stay, and its shadows and reflections are transferred as the ratio of its two worlds.
Further holes cast hard shadows of their own.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from dynafill.augmentation.batch_degradation import PairedImages
from dynafill.augmentation.holes import (
    HOLE_POLYGON_COUNT,
    VERTEX_COUNT,
    rasterize_polygons,
    sample_hole_polygons,
    sample_shadow_polygons,
)
from dynafill.datasets.panoramas import BAND_TOP_ROW, SPHERE_HEIGHT_PX, SPHERE_WIDTH_PX
from dynafill.nn.image_ops import sample_images
from dynafill.nn.projection import compute_pixel_rays

PIXELS_PER_RAD = SPHERE_WIDTH_PX / (2 * math.pi)
HORIZON_ROW = (SPHERE_HEIGHT_PX - 1) / 2 - BAND_TOP_ROW
WINDOW_WIDTH_PX = 768  # 135° of a panorama, which contain every view of one clip

FOCAL_LENGTH_RANGE_PX = (195, 320)
MAX_UNSCALED_SIDE_PX = 320  # The focal length of a larger crop grows with its longer side.

# Each triple is a rotation vector in OpenCV's axes: pitch, yaw and roll.
MOUNT_ROTATION_RANGE_RAD = ((-0.25, 0, -0.06), (0.12, 0, 0.06))
MAX_SWAY_RAD = (0.04, 0.15, 0.02)
SWAY_SPEED_RAD = 0.25  # of the phase, per frame
STATIONARY_PROBABILITY = 0.2

MIRROR_PROBABILITY = 0.5
TRAFFIC_PROBABILITY = 0.65
HOLE_PROBABILITY = 0.6  # in a clip with traffic; the others always have holes

SHADOW_EXPONENT_RANGE = (0.6, 6.0)  # In sunlight, real shadows are far darker than the simulator's.
SHADOW_RATIO_RANGE = (0.07, 1.6)
SHADOW_EPSILON = 0.02  # keeps the ratio of dark pixels near 1

CAST_SHADOW_PROBABILITY = 0.65  # in a clip with holes
CAST_SHADOW_RATIO_RANGE = (0.05, 0.55)
SKYLIGHT_EXPONENTS = np.array([1.08, 1.0, 0.86])  # of that ratio, for red, green and blue
PENUMBRA_PX = 3

# A panorama has no depth. A floor and a round wall stand in for it, which is consistent with any rotation.
CAMERA_HEIGHT_M = 1.7
WALL_RADIUS_RANGE_M = (5, 30)
MIN_RAY_SLOPE = 1e-3


class PanoramaParameters[Array: (np.ndarray, Tensor)](NamedTuple):
    """How a frame sees a panorama. The shapes are those of one frame, and a batch adds a first dimension."""

    is_used: Array  # [] bool
    has_traffic: Array  # [] bool
    panorama_index: Array  # []
    first_column: Array  # [] of the window
    column_step: Array  # []; -1 mirrors the panorama
    window_from_camera: Array  # [3, 3]
    shadow_exponent: Array  # []
    cast_shadow_polygons: Array  # [S, V, 2]
    cast_shadow_ratio: Array  # [3] of the shadowed color to the lit one
    wall_radius_m: Array  # []


class PanoramaView(NamedTuple):
    """A frame of a clip whose background is a panorama."""

    parameters: PanoramaParameters[np.ndarray]
    intrinsics: np.ndarray  # [3, 3]
    current_from_previous: np.ndarray  # [4, 4]
    hole_polygons: np.ndarray  # [S, V, 2]


UNUSED_PANORAMA = PanoramaParameters(
    is_used=np.array(False),
    has_traffic=np.array(True),
    panorama_index=np.array(0),
    first_column=np.array(0),
    column_step=np.array(1),
    window_from_camera=np.eye(3, dtype=np.float32),
    shadow_exponent=np.array(1, np.float32),
    cast_shadow_polygons=np.zeros((HOLE_POLYGON_COUNT, VERTEX_COUNT, 2), np.float32),
    cast_shadow_ratio=np.ones(3, np.float32),
    wall_radius_m=np.array(1, np.float32),
)


def sample_panorama_view(
    rng: np.random.Generator, panorama_count: int, size: tuple[int, int], clip_step: int
) -> PanoramaView:
    """Return the view of `size` at `clip_step` into one of `panorama_count` panoramas.

    The draws from `rng` do not depend on `clip_step`, so one seed gives one clip.
    """
    height, width = size
    focal_length_px = rng.uniform(*FOCAL_LENGTH_RANGE_PX) * max(1, max(size) / MAX_UNSCALED_SIDE_PX)
    intrinsics = np.array([[focal_length_px, 0, (width - 1) / 2], [0, focal_length_px, (height - 1) / 2], [0, 0, 1]])
    window_from_current, window_from_previous = _sample_rotations(rng, clip_step)
    current_from_previous = np.eye(4)
    current_from_previous[:3, :3] = window_from_current.T @ window_from_previous

    has_traffic = rng.random() < TRAFFIC_PROBABILITY
    hole_polygons, shadow_polygons = _sample_holes(rng, size, clip_step, has_traffic)
    shadow_ratio = rng.uniform(*CAST_SHADOW_RATIO_RANGE) ** SKYLIGHT_EXPONENTS
    parameters = PanoramaParameters(
        is_used=np.array(True),
        has_traffic=np.array(has_traffic),
        panorama_index=np.array(rng.integers(panorama_count)),
        first_column=np.array(rng.integers(SPHERE_WIDTH_PX)),
        column_step=np.array(-1 if rng.random() < MIRROR_PROBABILITY else 1),
        window_from_camera=window_from_current.astype(np.float32),
        shadow_exponent=np.array(rng.uniform(*SHADOW_EXPONENT_RANGE), np.float32),
        cast_shadow_polygons=shadow_polygons,
        cast_shadow_ratio=shadow_ratio.astype(np.float32),
        wall_radius_m=np.array(rng.uniform(*WALL_RADIUS_RANGE_M), np.float32),
    )
    return PanoramaView(parameters, intrinsics, current_from_previous, hole_polygons)


def _sample_holes(
    rng: np.random.Generator, size: tuple[int, int], clip_step: int, has_traffic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons of the holes at `clip_step` and those of their shadows, padded with zeros: [S, V, 2] each."""
    objects = sample_hole_polygons(rng, size, clip_step)
    has_holes = not has_traffic or rng.random() < HOLE_PROBABILITY
    has_shadows = has_holes and rng.random() < CAST_SHADOW_PROBABILITY
    polygons = np.stack([objects * has_holes, sample_shadow_polygons(rng, objects) * has_shadows], dtype=np.float32)
    polygons = polygons.reshape(2, -1, VERTEX_COUNT, 2)
    holes, shadows = np.pad(polygons, ((0, 0), (0, HOLE_POLYGON_COUNT - polygons.shape[1]), (0, 0), (0, 0)))
    return holes, shadows


def _sample_rotations(rng: np.random.Generator, clip_step: int) -> np.ndarray:
    """Return `window_from_camera` [2, 3, 3] at `clip_step` and at the step before it."""
    mount_rad = rng.uniform(*MOUNT_ROTATION_RANGE_RAD)
    sway_scale = rng.random() * (rng.random() >= STATIONARY_PROBABILITY)
    steps = np.array([[clip_step], [clip_step - 1]])
    sway_rad = sway_scale * np.sin(rng.uniform(0, 2 * np.pi, 3) + SWAY_SPEED_RAD * steps) * MAX_SWAY_RAD
    return Rotation.from_rotvec(mount_rad + sway_rad).as_matrix()


def replace_backgrounds(
    images: PairedImages, panoramas: Tensor, parameters: PanoramaParameters[Tensor], K: Tensor
) -> PairedImages:
    """Return `images` with views of `panoramas` [N, 2048, 608, 3] in the rows that `parameters` select.

    `K` [B, 3, 3] are the views' intrinsics. Every row is rendered, so that the shapes are static.
    """
    height, width = images.mask.shape[-2:]
    background, depth_m = render_panoramas(panoramas, parameters, K, (height, width))
    has_traffic = parameters.has_traffic[:, None, None, None]
    ratio = (images.rgb + SHADOW_EPSILON) / (images.target_rgb + SHADOW_EPSILON)
    exponent = torch.where(ratio < 1, parameters.shadow_exponent[:, None, None, None], 1) * has_traffic
    illumination = _render_cast_shadows(parameters, height, width) * ratio**exponent
    rgb = (background * illumination.clamp(*SHADOW_RATIO_RANGE)).clamp(max=1)
    replaced = PairedImages(rgb, depth_m, images.mask & has_traffic, background, depth_m)
    is_used = parameters.is_used[:, None, None, None]
    return PairedImages(*(torch.where(is_used, new, old) for new, old in zip(replaced, images)))


def render_panoramas(
    panoramas: Tensor, parameters: PanoramaParameters[Tensor], K: Tensor, size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Return the colors [B, 3, H, W] and the proxy depth [B, 1, H, W] in meters of views of `size`.

    The other arguments are those of `replace_backgrounds`.
    """
    ray_x, ray_y = compute_pixel_rays(K, *size)[:, None].unbind(2)  # [B, 1, H, W] each
    x_axis, y_axis, z_axis = parameters.window_from_camera[..., None, None].unbind(2)  # [B, 3, 1, 1] each
    right, down, forward = (x_axis * ray_x + y_axis * ray_y + z_axis).unbind(1)  # [B, H, W] each
    horizontal = torch.hypot(right, forward)

    windows = _gather_windows(panoramas, parameters)  # [B, 3, columns, rows]
    columns = torch.atan2(right, forward) * PIXELS_PER_RAD + (WINDOW_WIDTH_PX - 1) / 2
    rows = torch.atan2(down, horizontal) * PIXELS_PER_RAD + HORIZON_ROW
    rgb = (sample_images(windows, rows, columns, "bicubic", "reflection") / 255).clamp(0, 1)

    floor_depth_m = CAMERA_HEIGHT_M / down.clamp(min=MIN_RAY_SLOPE)
    depth_m = torch.minimum(floor_depth_m, parameters.wall_radius_m[:, None, None] / horizontal)[:, None]
    return rgb, depth_m


def _render_cast_shadows(parameters: PanoramaParameters[Tensor], height: int, width: int) -> Tensor:
    """Return the factor [B, 3, `height`, `width`] by which the cast shadows of `parameters` darken each pixel."""
    is_shadowed = rasterize_polygons(parameters.cast_shadow_polygons, height, width)
    coverage = F.avg_pool2d(is_shadowed.float(), PENUMBRA_PX, stride=1, padding=PENUMBRA_PX // 2)
    return 1 - coverage * (1 - parameters.cast_shadow_ratio[..., None, None])


def _gather_windows(panoramas: Tensor, parameters: PanoramaParameters[Tensor]) -> Tensor:
    """Return each row's window as floats, which `F.grid_sample` needs. A column is contiguous, so this is fast."""
    offsets = parameters.column_step[:, None] * torch.arange(WINDOW_WIDTH_PX, device=panoramas.device)
    columns = (parameters.first_column[:, None] + offsets) % SPHERE_WIDTH_PX  # [B, 768]
    indices = parameters.panorama_index[:, None] * SPHERE_WIDTH_PX + columns
    windows = panoramas.flatten(0, 1).index_select(0, indices.flatten())
    return windows.unflatten(0, indices.shape).movedim(-1, 1).float()
