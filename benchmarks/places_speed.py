"""Times dense SIFT beside OpenCV's on the same grid, and one query among 100,000 places, on RECORDING.

Describing that many real frames would take too long. The recording's own vectors are mixed with random ones that have
their covariance, and the queries are its frames with traffic.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import cv2
import h5py
import numpy as np
import torch

from common import time_calls
from dynafill import Localizer
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.recording import Recording
from dynafill.tasks.localization.descriptors.base import DescriptorInput, ImageDescriptor
from dynafill.tasks.localization.descriptors.dense_sift import CELL_SIZES_PX, CELLS_PER_SIDE, DenseSiftExtractor
from dynafill.tasks.localization.descriptors.dino import VLAD_CONFIG
from dynafill.tasks.localization.index.storage import get_vector_file_path
from dynafill.tasks.localization.index.vector_index import PARAMETERS_GROUP, VECTORS_DATASET, VectorIndex
from dynafill.tasks.localization.registry import create_descriptor

DESCRIPTOR_NAME = "dino"
REMOVAL_NAME = "static"
MATCH_COUNT = 10
# A smaller database is not reduced by PCA, and sampling vectors of the full length would take over 15 GB of memory.
MIN_FRAME_COUNT = VLAD_CONFIG.dimension_count + 1

SIFT_STEP_PX = 2
CELL_SIZE_PER_KEYPOINT_SIZE = 1.5  # OpenCV's cells are 3 σ wide, and its keypoint size is 2 σ.
LARGE_IMAGE_SIZE_PX = (640, 480)  # width, height
DENSE_SIFT_ROUND_COUNT = 9
OPENCV_SIFT_ROUND_COUNT = 3


def measure_median_ms[Item](function: Callable[[Item], object], items: Iterable[Item]) -> float:
    """Return the median duration in milliseconds of `function` on each of `items`."""
    return float(np.median(time_calls(function, items)))


def build_keypoint_grid(height: int, width: int) -> list[cv2.KeyPoint]:
    """Return upright keypoints at the positions and scales of dense SIFT in an image of `height` × `width`."""
    keypoints = []
    for cell_size_px in CELL_SIZES_PX:
        margin_px = CELLS_PER_SIDE * cell_size_px // 2
        keypoint_size = cell_size_px / CELL_SIZE_PER_KEYPOINT_SIZE
        rows = range(margin_px, height - margin_px, SIFT_STEP_PX)
        columns = range(margin_px, width - margin_px, SIFT_STEP_PX)
        keypoints += [cv2.KeyPoint(x, y, keypoint_size, angle=0) for y in rows for x in columns]
    return keypoints


def compare_sift(rgb: np.ndarray) -> None:
    """Print the times of dense SIFT and of OpenCV's SIFT on `rgb` [H, W, 3]."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    keypoints = build_keypoint_grid(*gray.shape)
    extractor = DenseSiftExtractor(SIFT_STEP_PX)
    opencv_sift = cv2.SIFT.create()
    dense_ms = measure_median_ms(
        lambda image: torch.cat(list(extractor.extract_features(image))),
        [DescriptorInput(rgb)] * DENSE_SIFT_ROUND_COUNT,
    )
    opencv_ms = measure_median_ms(lambda image: opencv_sift.compute(image, keypoints), [gray] * OPENCV_SIFT_ROUND_COUNT)
    click.echo(
        f"SIFT at {len(keypoints):,} points: {dense_ms:.0f} ms against {opencv_ms:.0f} ms, "
        f"{opencv_ms / dense_ms:.0f} times"
    )


def read_index(index_directory: Path) -> tuple[ImageDescriptor, np.ndarray]:
    """Return the fitted descriptor and the database vectors [N, D] that are stored in `index_directory`."""
    descriptor = create_descriptor(DESCRIPTOR_NAME)
    with h5py.File(get_vector_file_path(index_directory, REMOVAL_NAME, DESCRIPTOR_NAME), locking=False) as file:
        vectors = file[VECTORS_DATASET][:].astype(np.float32)
        parameter_datasets = file[PARAMETERS_GROUP].items()
        descriptor.learned_parameters = {name: torch.from_numpy(dataset[:]) for name, dataset in parameter_datasets}
    return descriptor, vectors


def add_distractors(vectors: np.ndarray, total_count: int) -> np.ndarray:
    """Extend `vectors` [N, D] to `total_count` rows with random unit vectors of about the same distribution."""
    rng = np.random.default_rng(0)
    distractor_count = max(0, total_count - len(vectors))
    distractors = rng.multivariate_normal(vectors.mean(axis=0), np.cov(vectors.T), distractor_count)
    distractors /= np.linalg.norm(distractors, axis=1, keepdims=True)
    return np.vstack([vectors, distractors]).astype(np.float32)


def time_search(descriptor: ImageDescriptor, vectors: np.ndarray, query_images: list[np.ndarray]) -> None:
    """Print the times to describe `query_images` with `descriptor` and to search `vectors` [N, D], and the recall."""
    place_count, dimension_count = vectors.shape
    vector_index = VectorIndex(dimension_count, has_unit_vectors=True)
    vector_index.add_vectors(vectors)
    queries = [DescriptorInput(rgb) for rgb in query_images]
    query_vectors = np.stack([descriptor.describe_image(query).vector for query in queries])  # [Q, D]

    similarities = query_vectors @ vectors.T  # [Q, N]
    expected_indices = np.argsort(-similarities)[:, :MATCH_COUNT]
    actual_indices, _ = vector_index.find_nearest(query_vectors, MATCH_COUNT)
    recalls = [np.isin(actual, expected).mean() for actual, expected in zip(actual_indices, expected_indices)]

    click.echo(f"Describing a query: {measure_median_ms(descriptor.describe_image, queries):.1f} ms")
    search_ms = measure_median_ms(lambda vector: vector_index.find_nearest(vector[None], MATCH_COUNT), query_vectors)
    click.echo(
        f"Searching {place_count:,}: {search_ms:.1f} ms, "
        f"finding {np.mean(recalls):.1%} of the exact first {MATCH_COUNT}"
    )


@click.command(help=__doc__)
@click.argument("recording_path", metavar="RECORDING", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--index",
    "index_directory",
    type=click.Path(path_type=Path),
    help="Reuse this index of the recording's static frames.",
)
@click.option("--places", "place_count", type=click.IntRange(1), default=100_000, help="The vectors to search.")
@click.option("--queries", "query_count", type=click.IntRange(1), default=100, help="About this many are timed.")
def main(recording_path: Path, index_directory: Path | None, place_count: int, query_count: int) -> None:
    """Print the times of SIFT, of `Localizer.locate`, and of a search among `place_count` vectors."""
    raise_mmap_threshold()  # as the localizer does
    with Recording(recording_path) as recording:
        frame_count = len(recording)
        if frame_count < MIN_FRAME_COUNT:
            raise click.ClickException(f"RECORDING must have at least {MIN_FRAME_COUNT} frames, got {frame_count}")
        intrinsics = recording.intrinsics
        query_step = max(1, frame_count // query_count)
        query_images = [recording.read("dynamic/rgb", index) for index in range(0, frame_count, query_step)]
    compare_sift(query_images[0])
    compare_sift(cv2.resize(query_images[0], LARGE_IMAGE_SIZE_PX))

    with TemporaryDirectory() as temporary_directory:
        index_directory = index_directory or Path(temporary_directory)
        localizer = Localizer.build(recording_path, index_directory, DESCRIPTOR_NAME, REMOVAL_NAME, intrinsics)
        locate_ms = measure_median_ms(localizer.locate, query_images)
        click.echo(f"A match and a pose among {frame_count:,} places: {locate_ms:.0f} ms")
        descriptor, vectors = read_index(index_directory)
    time_search(descriptor, add_distractors(vectors, place_count), query_images)


if __name__ == "__main__":
    main()
