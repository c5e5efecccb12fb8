"""Renders three traversals of a route through the panoramas in DIRECTORY, for tuning place recognition.

OUTPUT gets the image directories database, day and night, in which the same number is the same place. The queries'
camera is shifted sideways and rotated. At night, the scene is also relit, and the image is gray and noisy.
A panorama has no depth, so the parallax is that of a floor and a round wall.
"""

from pathlib import Path

import click
import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from dynafill.augmentation.panorama import CAMERA_HEIGHT_M, HORIZON_ROW, MIN_RAY_SLOPE, PIXELS_PER_RAD
from dynafill.datasets.panoramas import list_panorama_files, read_panorama_band

IMAGE_WIDTH_PX = 384
IMAGE_HEIGHT_PX = 216
FOCAL_LENGTH_PX = 330
WALL_RADIUS_M = 14
VIEW_COUNT = 16  # in each panorama
STEP_M = 0.6
TURN_PER_STEP_RAD = 0.03

SIDEWAYS_SHIFT_RANGE_M = (1.0, 2.5)
ROTATION_STD_RAD = (0.04, 0.06, 0.03)  # pitch, yaw and roll

GAMMA = 2.2
LAMP_GRID_SIZE = (24, 5)  # columns and rows of the random illumination of a panorama
LAMP_LOG_STD = 1.5
SKY_LUMINANCE_RANGE = (0.45, 0.7)  # Above the horizon, pixels in this range fade into the dark sky.
SKY_GAIN = 0.02
NIGHT_MEAN_LUMINANCE = 0.12
NIGHT_NOISE_STD = 0.012  # of linear luminance
NIGHT_BLUR_RANGE_PX = (0.6, 1.6)


def render_view(band: np.ndarray, position_m: np.ndarray, rotation: Rotation) -> np.ndarray:
    """Return the image of the panorama `band` from a camera at `position_m` [3] with `rotation`."""
    rows, columns = np.indices((IMAGE_HEIGHT_PX, IMAGE_WIDTH_PX))
    focal_lengths = np.full(rows.shape, FOCAL_LENGTH_PX)
    rays = np.dstack([columns - IMAGE_WIDTH_PX / 2, rows - IMAGE_HEIGHT_PX / 2, focal_lengths]) / FOCAL_LENGTH_PX
    rays = rays @ rotation.as_matrix().T  # [H, W, 3]

    squared_lengths = np.square(rays[..., ::2]).sum(-1)
    projections = rays @ position_m
    discriminants = projections**2 + squared_lengths * (WALL_RADIUS_M**2 - position_m @ position_m)
    wall_distances = (np.sqrt(discriminants) - projections) / squared_lengths
    floor_distances = CAMERA_HEIGHT_M / rays[..., 1].clip(MIN_RAY_SLOPE)
    points_m = position_m + rays * np.minimum(wall_distances, floor_distances)[..., None]

    right, down, forward = points_m.astype(np.float32).transpose(2, 0, 1)
    band_columns = np.arctan2(right, forward) * PIXELS_PER_RAD + band.shape[1] / 2
    band_rows = np.arctan2(down, np.hypot(right, forward)) * PIXELS_PER_RAD + HORIZON_ROW
    return cv2.remap(band, band_columns, band_rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def relight_panorama(band: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the linear luminance [H, W] of the uint8 `band` [H, W, 3] under uneven lamps and a dark sky."""
    gray = cv2.cvtColor(band, cv2.COLOR_RGB2GRAY) / 255
    log_illumination = cv2.resize(rng.normal(0, LAMP_LOG_STD, LAMP_GRID_SIZE[::-1]), gray.shape[::-1])
    sky_gains = np.interp(cv2.blur(gray, (5, 5)), SKY_LUMINANCE_RANGE, (1, SKY_GAIN))
    sky_gains[round(HORIZON_ROW) :] = 1
    return gray**GAMMA * np.exp(log_illumination) * sky_gains


def expose_night_view(luminance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the uint8 image [H, W] that a camera with automatic gain records of `luminance` [H, W]."""
    blurred = cv2.GaussianBlur(luminance, (0, 0), rng.uniform(*NIGHT_BLUR_RANGE_PX))
    exposed = blurred * NIGHT_MEAN_LUMINANCE / blurred.mean() + rng.normal(0, NIGHT_NOISE_STD, blurred.shape)
    return np.round(255 * exposed.clip(0, 1) ** (1 / GAMMA)).astype(np.uint8)


def render_traversals(band: np.ndarray, rng: np.random.Generator) -> dict[str, list[np.ndarray]]:
    """Return the `VIEW_COUNT` images of each traversal of the panorama `band`."""
    bands = {"day": band, "night": relight_panorama(band, rng)}
    shift_m = rng.choice([-1, 1]) * rng.uniform(*SIDEWAYS_SHIFT_RANGE_M)
    images: dict[str, list[np.ndarray]] = {"database": [], "day": [], "night": []}
    for step in np.arange(VIEW_COUNT) - VIEW_COUNT / 2:
        heading = Rotation.from_rotvec([0, step * TURN_PER_STEP_RAD, 0])
        images["database"].append(render_view(band, np.array([-shift_m / 2, 0, step * STEP_M]), heading))
        for name, query_band in bands.items():
            rotation = heading * Rotation.from_rotvec(rng.normal(0, ROTATION_STD_RAD))
            view = render_view(query_band, np.array([shift_m / 2, 0, step * STEP_M]), rotation)
            images[name].append(expose_night_view(view, rng) if name == "night" else view)
    return images


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.argument("output_directory", metavar="OUTPUT", type=click.Path(path_type=Path))
@click.option("--count", "panorama_count", type=click.IntRange(1), default=24, help="The panoramas to draw at random.")
@click.option("--seed", type=int, default=0, help="The seed of the panoramas, the cameras and the lighting.")
def main(directory: Path, output_directory: Path, panorama_count: int, seed: int) -> None:
    """Write the traversals of `panorama_count` panoramas in `directory` into `output_directory`."""
    rng = np.random.default_rng(seed)
    paths = list_panorama_files(directory)
    for route_index, path_index in enumerate(rng.permutation(len(paths))[:panorama_count]):
        for name, images in render_traversals(read_panorama_band(paths[path_index]), rng).items():
            (output_directory / name).mkdir(parents=True, exist_ok=True)
            for number, image in enumerate(images, start=route_index * VIEW_COUNT):
                bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
                cv2.imwrite(str(output_directory / name / f"view{number:04}.jpg"), bgr)


if __name__ == "__main__":
    main()
