"""Compares a recording's size with that of its frames as PNG and .npy files, and fails if it is more than half.

With --samples, it also estimates the size from real CARLA images, and times the writer.
"""

import io
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import h5py
import numpy as np
from PIL import Image

from common import MS_PER_S, time_call
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.recording import Recording
from dynafill.recording.builder import RecordingHeader
from dynafill.recording.labels import convert_tags_to_classes
from dynafill.recording.poses import compute_carla_intrinsics
from dynafill.recording.schema import ACTOR_DTYPE, REQUIRED_IMAGE_TYPES, WORLDS, FramePair, SequenceInfo, WorldView
from dynafill.recording.writer import RecordingWriter

MAX_SIZE_RATIO = 0.5
BYTES_PER_KB = 1e3

# The capture that the samples imitate.
IMAGE_SIZE_PX = 512
FOV_DEG = 90
SEQUENCE_FRAME_COUNT = 300
PAIRS_PER_S = 25
ACTOR_COUNT = 10
SAMPLE_RELEASE = (0, 9, 9)  # selects the numbering of the samples' tags

# The colors are cropped from 800 × 600 pixels. Depth and tags are subsampled from 2048 × 2048.
RGB_PATTERNS = ("carla_lyft/*/CameraRGB/*", "carla_empty_cities/*")
RGB_CROP = np.s_[44 : 44 + IMAGE_SIZE_PX, 144 : 144 + IMAGE_SIZE_PX]
DEPTH_PATTERN = "carla_raw/*/sensor_2/*"
TAGS_PATTERN = "carla_raw/*/sensor_5/*"
SUBSAMPLING = np.s_[::4, ::4]
DEPTH_CHANNEL_WEIGHTS = (1, 2**8, 2**16)  # of red, green and blue in CARLA's depth code
MAX_DEPTH_CODE = 2**24 - 1
TAG_CHANNEL = 0  # red


def compute_file_size(image: np.ndarray) -> int:
    """Return the bytes of `image` as .npy if it is depth, and otherwise as PNG at zlib's default level."""
    buffer = io.BytesIO()
    if image.dtype == np.float32:
        np.save(buffer, image)
    else:
        Image.fromarray(image).save(buffer, "png")
    return buffer.tell()


def format_sizes(title: str, stored_bytes: float, file_bytes: float) -> str:
    """Return the line `title`, with a pair's `stored_bytes` in the recording and its `file_bytes` as separate files."""
    return f"  {title:10}{stored_bytes / BYTES_PER_KB:8.0f} kB a pair, against {file_bytes / BYTES_PER_KB:5.0f}"


def compare_sizes(recording_path: Path, frame_indices: Sequence[int]) -> float:
    """Print the size of a pair in `recording_path` and as separate files, and return their ratio.

    The files are those of `frame_indices`. The whole recording counts, although the files have no tags or tables.
    """
    total_file_bytes = 0
    with h5py.File(recording_path) as file:  # Plain h5py must decode every image that is compared.
        pair_count = len(file["time"])
        for image_type in REQUIRED_IMAGE_TYPES:
            datasets = [file[f"{world}/{image_type}"] for world in WORLDS]
            file_sizes = [compute_file_size(dataset[index]) for dataset in datasets for index in frame_indices]
            file_bytes = sum(file_sizes) // len(frame_indices)
            stored_bytes = sum(dataset.id.get_storage_size() for dataset in datasets) / pair_count
            click.echo(format_sizes(image_type, stored_bytes, file_bytes))
            total_file_bytes += file_bytes
    total_stored_bytes = recording_path.stat().st_size / pair_count
    size_ratio = total_stored_bytes / total_file_bytes
    click.echo(f"{format_sizes('the file', total_stored_bytes, total_file_bytes)}: {size_ratio:.2f}")
    return size_ratio


def read_sample_images(samples_directory: Path, *patterns: str) -> list[np.ndarray]:
    """Return the images [H, W, 3] in `samples_directory` that match each of the glob `patterns`."""
    paths = [path for pattern in patterns for path in sorted(samples_directory.glob(pattern))]
    return [np.array(Image.open(path).convert("RGB")) for path in paths]


def build_sample_pairs(samples_directory: Path) -> list[FramePair]:
    """Return pairs assembled from the real CARLA images in `samples_directory`, which show different scenes."""
    depth_images = read_sample_images(samples_directory, DEPTH_PATTERN)
    tag_images = read_sample_images(samples_directory, TAGS_PATTERN)
    pairs = []
    for index, rgb in enumerate(read_sample_images(samples_directory, *RGB_PATTERNS)):
        depth_image = depth_images[index % len(depth_images)]
        tag_image = tag_images[index % len(tag_images)]
        depth_codes = depth_image[SUBSAMPLING] @ DEPTH_CHANNEL_WEIGHTS  # [H, W]
        tags = tag_image[SUBSAMPLING][..., TAG_CHANNEL].copy()  # [H, W]
        view = WorldView(
            rgb=rgb[RGB_CROP].copy(),
            depth=(depth_codes * SKY_DEPTH_M / MAX_DEPTH_CODE).astype(np.float32),
            semantics=convert_tags_to_classes(tags, SAMPLE_RELEASE),
            tags=tags,
            pose=np.zeros(6),
            ego_pose=np.zeros(6),
        )
        pairs.append(FramePair(view, view, time=0.0, street=0, actors=np.zeros(ACTOR_COUNT, ACTOR_DTYPE)))
    return pairs


def time_writer(pairs: list[FramePair], output_path: Path) -> None:
    """Write one sequence that repeats `pairs` to `output_path` at the rate of a capture, and print the times."""
    intrinsics = compute_carla_intrinsics(IMAGE_SIZE_PX, IMAGE_SIZE_PX, FOV_DEG)
    header = RecordingHeader(intrinsics, simulator="carla", simulator_version="0.9.9", settings={})
    sequence_info = SequenceInfo(
        town="Town",
        weather="",
        weather_parameters="{}",
        seed=0,
        sync="",
        pass_index=0,
        streets="",
        coverage=0.0,
        ended="full",
    )
    writer = RecordingWriter(output_path, header)

    start_cpu_s = time.process_time()
    add_durations_ms = []
    for index in range(SEQUENCE_FRAME_COUNT):
        _, add_ms = time_call(writer.add_pair, pairs[index % len(pairs)])
        add_durations_ms.append(add_ms)
        time.sleep(max(0, 1 / PAIRS_PER_S - add_ms / MS_PER_S))
    _, end_sequence_ms = time_call(writer.end_sequence, sequence_info, opendrive="")
    cpu_ms_per_pair = MS_PER_S * (time.process_time() - start_cpu_s) / SEQUENCE_FRAME_COUNT
    _, join_ms = time_call(writer.close)

    click.echo(
        f"  add_pair blocks for {np.median(add_durations_ms):.1f} ms (median), and end_sequence for "
        f"{end_sequence_ms:.0f} ms; a pair takes {cpu_ms_per_pair:.1f} ms of CPU; "
        f"joining runs at {SEQUENCE_FRAME_COUNT * MS_PER_S / join_ms:.0f} pairs/s"
    )


@click.command(help=__doc__)
@click.argument("recording_path", metavar="RECORDING", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--max-frames",
    "max_frame_count",
    type=click.IntRange(1),
    default=200,
    show_default=True,
    help="The number of evenly spaced frames to encode as files.",
)
@click.option(
    "--samples",
    "samples_directory",
    type=click.Path(exists=True, path_type=Path),
    help="Also estimate the size from the real CARLA images in this directory.",
)
def main(recording_path: Path, max_frame_count: int, samples_directory: Path | None) -> None:
    """Print the sizes, and exit with 1 if the ratio of `recording_path` exceeds `MAX_SIZE_RATIO`."""
    raise_mmap_threshold()  # as capture does
    with Recording(recording_path) as recording:
        _, width = recording.size
        click.echo(f"{recording_path.name}: {len(recording)} pairs at {width} px")
        frame_indices = np.linspace(0, len(recording) - 1, max_frame_count).astype(int)
    size_ratio = compare_sizes(recording_path, np.unique(frame_indices).tolist())

    if samples_directory:
        click.echo(f"An estimate for CARLA at {IMAGE_SIZE_PX} px")
        pairs = build_sample_pairs(samples_directory)
        with TemporaryDirectory() as directory:
            sample_recording_path = Path(directory, "samples.h5")
            time_writer(pairs, sample_recording_path)
            compare_sizes(sample_recording_path, range(len(pairs)))
    if size_ratio > MAX_SIZE_RATIO:
        sys.exit(f"the size ratio of {recording_path} must be at most {MAX_SIZE_RATIO}, got {size_ratio:.2f}")


if __name__ == "__main__":
    main()
