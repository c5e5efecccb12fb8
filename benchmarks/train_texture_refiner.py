"""Trains the texture refiner of still images on the PANORAMAS, and writes model.safetensors into OUTPUT_DIRECTORY.

The same command resumes an interrupted run. The included weights are those of the default options.
"""

from collections import deque
from pathlib import Path

import click
import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill import Inpainter
from dynafill.alignment.texture import copy_texture
from dynafill.alignment.texture_refiner import RefinerInputs, TextureRefiner, create_refiner_inputs
from dynafill.augmentation.holes import rasterize_polygons, sample_hole_polygons
from dynafill.augmentation.panorama import PanoramaParameters, render_panoramas, sample_panorama_view
from dynafill.common.files import write_file_atomically
from dynafill.common.progress import create_progress_bar
from dynafill.datasets.panoramas import read_panoramas
from dynafill.nn.tensors import convert_to_image
from dynafill.runs.run_directory import WEIGHTS_FILE_NAME
from dynafill.tasks.inpainting.evaluation.lpips import LpipsDistance
from dynafill.training.muon import Muon

# A sample is a view with its fills, as uint8 [H, W, 10]: the fields of `RefinerInputs`, and the true colors.
SAMPLE_CHANNEL_COUNTS = (3, 3, 1, 3)
HOLE_CHANNEL = 6
VIEW_SIZES = ((256, 256), (256, 384), (320, 448), (288, 512), (384, 384))
ZOOM_RANGE = (0.7, 1.0)
LOG_GAMMA_RANGE = (-0.3, 0.5)
LOG_EXPOSURE_RANGE = (-0.3, 0.3)
LOG_WHITE_BALANCE_STD = 0.05
JPEG_PROBABILITY = 0.5
JPEG_QUALITY_RANGE = (70, 96)
HOLE_SCALE_RANGE = (0.45, 0.9)  # Each half of a view gets holes of this size, relative to those of a clip.

SAMPLE_BUFFER_LENGTH = 1000
STEPS_PER_SAMPLE = 5
BATCH_SIZE = 4
CROP_SIDE_PX = 96
LOSS_MARGIN_PX = 16  # The border of a crop is only context.

SQUARED_ERROR_WEIGHT = 0.04  # of its logarithm, beside LPIPS
SQUARED_ERROR_EPSILON = 2e-4
TYPICAL_HOLE_SHARE = 0.6  # of a crop's center
LEARNING_RATE = 2e-3
WARM_UP_STEP_COUNT = 30
DECAY_SHARE = 0.6  # of the steps
MAX_GRADIENT_NORM = 1.0
STEPS_PER_CHECKPOINT = 250
CHECKPOINT_FILE_NAME = "last.ckpt"


@click.command(help=__doc__)
@click.argument("panoramas_directory", metavar="PANORAMAS", type=click.Path(path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--steps", "step_count", type=click.IntRange(1), default=6000, show_default=True)
def main(panoramas_directory: Path, output_directory: Path, step_count: int) -> None:
    """Train for `step_count` steps, of which a checkpoint in `output_directory` may hold some."""
    panoramas = torch.from_numpy(read_panoramas(panoramas_directory))
    inpainter = Inpainter.load("fast", device="cpu", align=False)
    lpips = LpipsDistance()
    torch.manual_seed(0)
    refiner = TextureRefiner()
    optimizer = Muon(refiner.parameters())

    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = output_directory / CHECKPOINT_FILE_NAME
    first_step = 0
    if checkpoint_path.exists():
        first_step, refiner_state, optimizer_state = torch.load(checkpoint_path)
        refiner.load_state_dict(refiner_state)
        optimizer.load_state_dict(optimizer_state)

    rng = np.random.default_rng(first_step)
    samples: deque[np.ndarray] = deque(maxlen=SAMPLE_BUFFER_LENGTH)
    for step in create_progress_bar(range(first_step, step_count), "Training", unit="steps"):
        if step % STEPS_PER_SAMPLE == 0 or len(samples) < SAMPLE_BUFFER_LENGTH // STEPS_PER_SAMPLE:
            samples.append(create_sample(rng, panoramas, inpainter))
        crops = np.stack([sample_crop(rng, samples[rng.integers(len(samples))]) for _ in range(BATCH_SIZE)])
        *inputs, target_rgb = (torch.from_numpy(crops).permute(0, 3, 1, 2) / 255).split(SAMPLE_CHANNEL_COUNTS, dim=1)
        compute_loss(refiner, lpips, RefinerInputs(*inputs), target_rgb).backward()
        torch.nn.utils.clip_grad_norm_(refiner.parameters(), MAX_GRADIENT_NORM)
        schedule_factor = min(1, (step + 1) / WARM_UP_STEP_COUNT, (1 - step / step_count) / DECAY_SHARE)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * schedule_factor
        optimizer.step()
        optimizer.zero_grad()
        if (step + 1) % STEPS_PER_CHECKPOINT == 0:
            torch.save((step + 1, refiner.state_dict(), optimizer.state_dict()), checkpoint_path)
    weights = {name: tensor.half().contiguous() for name, tensor in refiner.state_dict().items()}
    write_file_atomically(output_directory / WEIGHTS_FILE_NAME, safetensors.torch.save(weights))


def compute_loss(
    refiner: TextureRefiner, lpips: LpipsDistance, inputs: RefinerInputs[Tensor], target_rgb: Tensor
) -> Tensor:
    """Return the loss of `refiner` in the hole of `inputs`, whose true colors are `target_rgb` [B, 3, H, W]."""
    rgb = inputs.textured_rgb + refiner(inputs)
    center = np.s_[..., LOSS_MARGIN_PX:-LOSS_MARGIN_PX, LOSS_MARGIN_PX:-LOSS_MARGIN_PX]
    distances = [
        (distance_map * F.adaptive_avg_pool2d(inputs.hole[center], distance_map.shape[-1])).mean()
        for distance_map in lpips.compute_distance_maps(rgb[center], target_rgb[center])
    ]
    squared_errors = (rgb - target_rgb).square().mean(1, keepdim=True)
    hole_errors = (squared_errors * inputs.hole).sum((1, 2, 3)) / inputs.hole.sum((1, 2, 3))  # [B]
    log_error = (hole_errors + SQUARED_ERROR_EPSILON).log().mean()
    return torch.stack(distances).sum() / TYPICAL_HOLE_SHARE + SQUARED_ERROR_WEIGHT * log_error


def create_sample(rng: np.random.Generator, panoramas: Tensor, inpainter: Inpainter) -> np.ndarray:
    """Return a sample of a random view of `panoramas`, with random holes that `inpainter` has filled."""
    size = VIEW_SIZES[rng.integers(len(VIEW_SIZES))]
    rgb = randomize_camera(rng, render_view(rng, panoramas, size))
    mask = sample_mask(rng, size)
    occluded_rgb = np.where(mask[..., None], rng.integers(256, size=3, dtype=np.uint8), rgb)
    inpainter.reset()
    view = inpainter.prepare_frame(occluded_rgb, mask, None, None).view
    return np.dstack([*create_refiner_inputs(view, copy_texture(view)), rgb])


def render_view(rng: np.random.Generator, panoramas: Tensor, size: tuple[int, int]) -> Tensor:
    """Return the colors [3, H, W] of a random view of `size` into `panoramas`."""
    view = sample_panorama_view(rng, len(panoramas), size, clip_step=0)
    parameters = PanoramaParameters._make(torch.tensor(values)[None] for values in view.parameters)
    zoom = rng.uniform(*ZOOM_RANGE)
    intrinsics = torch.tensor(view.intrinsics @ np.diag([zoom, zoom, 1]), dtype=torch.float32)
    rgb, _ = render_panoramas(panoramas, parameters, intrinsics[None], size)
    return rgb[0]


def randomize_camera(rng: np.random.Generator, rgb: Tensor) -> np.ndarray:
    """Return `rgb` [3, H, W] as uint8 [H, W, 3], with a random tone curve and compression."""
    log_gains = rng.uniform(*LOG_EXPOSURE_RANGE) + rng.normal(0, LOG_WHITE_BALANCE_STD, (3, 1, 1))
    gamma = np.exp(rng.uniform(*LOG_GAMMA_RANGE))
    image = convert_to_image(rgb**gamma * torch.from_numpy(np.exp(log_gains)))
    if rng.random() >= JPEG_PROBABILITY:
        return image
    quality = int(rng.integers(*JPEG_QUALITY_RANGE))
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)


def sample_mask(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Return a mask of `size` with people or a blob in each half."""
    height, width = size
    polygons = []
    for left in (0, width // 2):
        scale = rng.uniform(*HOLE_SCALE_RANGE)
        top = rng.uniform(0, 1 - scale) * height
        objects = sample_hole_polygons(rng, (round(scale * height), width // 2), clip_step=0)
        polygons.extend(np.concatenate(objects) + (left, top))
    return rasterize_polygons(torch.from_numpy(np.stack(polygons)).float()[None], height, width)[0, 0].numpy()


def sample_crop(rng: np.random.Generator, sample: np.ndarray) -> np.ndarray:
    """Return a square of `sample` around a random pixel of its hole."""
    center = rng.choice(np.argwhere(sample[..., HOLE_CHANNEL]))
    top, left = np.clip(center - CROP_SIDE_PX // 2, 0, np.subtract(sample.shape[:2], CROP_SIDE_PX))
    crop = sample[top : top + CROP_SIDE_PX, left : left + CROP_SIDE_PX]
    return crop[:, :: rng.choice((-1, 1))]


if __name__ == "__main__":
    main()
