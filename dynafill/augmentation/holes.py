"""Large and person-shaped holes that move through a clip, as polygons, and the rasterization of polygons."""

import numpy as np
import torch
from torch import Tensor

VERTEX_COUNT = 10
VERTEX_ANGLES_RAD = np.linspace(0, 2 * np.pi, VERTEX_COUNT, endpoint=False)
UNIT_CIRCLE = np.sin(VERTEX_ANGLES_RAD[:, None] + (0, np.pi / 2))  # [vertices, 2]
ROUNDED_SQUARE = np.sign(UNIT_CIRCLE.round(6)) * np.abs(UNIT_CIRCLE) ** 0.5

# Each part hangs from a joint. The columns are the joint's x and y, the part's width and length, all in body heights
# from the body's center, and the part's share of the swing angle.
BODY_PARTS = np.array(
    [
        [0.0, -0.5, 0.12, 0.17, 0.0],  # head
        [0.0, -0.36, 0.24, 0.44, 0.0],  # torso
        [-0.1, -0.33, 0.08, 0.42, -1.5],  # arms
        [0.1, -0.33, 0.08, 0.42, 1.5],
        [-0.05, -0.03, 0.12, 0.53, -1.0],  # legs
        [0.05, -0.03, 0.12, 0.53, 1.0],
    ]
)
MAX_PERSON_COUNT = 2
PERSON_HEIGHT_RANGE = (0.3, 1.2)  # relative to the image's height
PERSON_WIDTH_SCALE_RANGE = (0.8, 1.6)
MAX_SWING_RAD = 0.5
GAIT_SPEED_RANGE_RAD = (0.0, 0.6)  # of the phase of the swing, per frame

BLOB_AREA_RANGE = (0.04, 0.3)  # as a fraction of the image
BLOB_LOG_ASPECT_RANGE = (-0.4, 0.9)  # of its width over its height
BLOB_VERTEX_SCALE_RANGE = (0.8, 1.15)

PERSON_PROBABILITY = 0.55  # of a set of holes being people instead of a blob
HOLE_POLYGON_COUNT = MAX_PERSON_COUNT * len(BODY_PARTS)

# A hole's center oscillates. Each pair is (x, y), and positions are fractions of the image.
MEAN_POSITION = (0.5, 0.55)
POSITION_AMPLITUDES = (0.45, 0.15)
MAX_SPEEDS_RAD = (0.12, 0.02)  # of the phase, per frame

# The offset of a point's shadow from the ground below it, per pixel of its height. Perspective shortens it along y.
MAX_SHADOW_SLOPE_X = 1.1
SHADOW_SLOPE_Y_RANGE = (0.15, 0.5)
BACKLIGHT_PROBABILITY = 0.35  # The shadow then falls toward the camera.
SHADOW_OVERHANG_RANGE = (0.05, 0.45)  # the fraction of the shadow on the other side of the object's lowest row


def sample_hole_polygons(rng: np.random.Generator, size: tuple[int, int], clip_step: int) -> np.ndarray:
    """Return people or a large blob at `clip_step`, as (x, y) [objects, parts, V, 2] in an image of `size`.

    The draws from `rng` do not depend on `clip_step`, so one seed gives the same holes throughout a clip.
    """
    if rng.random() >= PERSON_PROBABILITY:
        return _sample_blob(rng, size)[None] + _sample_center(rng, size, clip_step)
    person_count = rng.integers(1, MAX_PERSON_COUNT + 1)
    people = [_sample_person(rng, size, clip_step) + _sample_center(rng, size, clip_step) for _ in range(person_count)]
    return np.stack(people)


def sample_shadow_polygons(rng: np.random.Generator, objects: np.ndarray) -> np.ndarray:
    """Return the shadows that a random sun casts from `objects` [objects, parts, V, 2], with the same shape."""
    x, y = np.split(objects, 2, axis=-1)
    ground_y = y.max((1, 2), keepdims=True)
    heights_px = ground_y - y
    slope_x = rng.uniform(-MAX_SHADOW_SLOPE_X, MAX_SHADOW_SLOPE_X)
    slope_y = rng.uniform(*SHADOW_SLOPE_Y_RANGE) * (1 if rng.random() < BACKLIGHT_PROBABILITY else -1)
    overhang_px = heights_px.max((1, 2), keepdims=True) * rng.uniform(*SHADOW_OVERHANG_RANGE)
    return np.concatenate([x + slope_x * heights_px, ground_y + slope_y * (heights_px - overhang_px)], axis=-1)


def _sample_center(rng: np.random.Generator, size: tuple[int, int], clip_step: int) -> np.ndarray:
    speeds_rad = MAX_SPEEDS_RAD * rng.random(2) ** 2  # Many holes hardly move, and so are never observed.
    phase = rng.uniform(0, 2 * np.pi, 2) + clip_step * speeds_rad
    return (MEAN_POSITION + POSITION_AMPLITUDES * np.sin(phase)) * size[::-1]


def _sample_blob(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    area_px = rng.uniform(*BLOB_AREA_RANGE) * np.prod(size)
    aspect_ratio = np.exp(rng.uniform(*BLOB_LOG_ASPECT_RANGE))
    radii_px = np.sqrt(area_px * np.array([aspect_ratio, 1 / aspect_ratio])) / 2
    vertex_scales = rng.uniform(*BLOB_VERTEX_SCALE_RANGE, (1, VERTEX_COUNT, 1))
    return radii_px * ROUNDED_SQUARE * vertex_scales


def _sample_person(rng: np.random.Generator, size: tuple[int, int], clip_step: int) -> np.ndarray:
    height_px = rng.uniform(*PERSON_HEIGHT_RANGE) * size[0]
    width_px = height_px * rng.uniform(*PERSON_WIDTH_SCALE_RANGE)
    gait_phase = rng.uniform(0, 2 * np.pi) + clip_step * rng.uniform(*GAIT_SPEED_RANGE_RAD)
    swing_rad = rng.uniform(0, MAX_SWING_RAD) * np.sin(gait_phase)

    joint_x, joint_y, part_width, part_length, swing_share = BODY_PARTS.T[..., None]  # [parts, 1] each
    across = part_width * ROUNDED_SQUARE[:, 0] / 2  # [parts, vertices]
    along = part_length * (ROUNDED_SQUARE[:, 1] + 1) / 2
    angle_rad = swing_share * swing_rad
    x = joint_x + across * np.cos(angle_rad) + along * np.sin(angle_rad)
    y = joint_y - across * np.sin(angle_rad) + along * np.cos(angle_rad)
    return np.stack([x * width_px, y * height_px], axis=-1)


def rasterize_polygons(polygons: Tensor, height: int, width: int) -> Tensor:
    """Return the union [B, 1, `height`, `width`] of `polygons` (x, y) [B, S, V, 2].

    Each row of a polygon is filled between its outermost edges. A polygon of zeros covers nothing.
    """
    rows = torch.arange(height, device=polygons.device)
    columns = torch.arange(width, device=polygons.device)
    start_x, start_y = polygons[..., None].unbind(-2)  # [B, S, V, 1] each
    end_x, end_y = polygons.roll(1, dims=2)[..., None].unbind(-2)
    is_crossing = (start_y <= rows) != (end_y <= rows)  # [B, S, V, H]
    crossing_x = start_x + (rows - start_y) / (end_y - start_y) * (end_x - start_x)
    left = torch.where(is_crossing, crossing_x, torch.inf).amin(2)[..., None]  # [B, S, H, 1]
    right = torch.where(is_crossing, crossing_x, -torch.inf).amax(2)[..., None]
    return ((columns >= left) & (columns <= right)).any(1, keepdim=True)
