"""Writes COLMAP's binary sparse model, without the optional rigs and frames.

COLMAP's cameras have OpenCV's axes, but the center of pixel i has coordinate i + 0.5. Its IDs count from 1 here.
"""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from dynafill.geometry.camera import HALF_PIXEL_OFFSET
from dynafill.geometry.point_tracks import Observations, PointTracks

CAMERA_ID = 1
PINHOLE_MODEL_ID = 1
OBSERVATION_DTYPE = np.dtype([("pixel", "<f8", 2), ("point_id", "<u8")])
POINT_DTYPE = np.dtype(
    [("id", "<u8"), ("position", "<f8", 3), ("color", "u1", 3), ("error", "<f8"), ("track_length", "<u8")]
)


def write_colmap_model(
    directory: Path,
    intrinsics: np.ndarray,
    size: tuple[int, int],
    image_names: Sequence[str],
    world_from_camera: np.ndarray,
    tracks: PointTracks,
) -> None:
    """Write cameras.bin, images.bin and points3D.bin.

    Args:
        directory: The model's directory, which is created.
        intrinsics: The camera matrix [3, 3] of all images, in OpenCV's convention.
        size: Their height and width.
        image_names: The file name of each image.
        world_from_camera: The pose of each image, [N, 4, 4].
        tracks: The points, and each image's observations. They are exact, so the stored errors are 0.
    """
    images = [
        _encode_image(index + 1, name, np.linalg.inv(world_from_camera[index]), tracks.observations[index])
        for index, name in enumerate(image_names)
    ]
    directory.mkdir(parents=True)
    _write_records(directory / "cameras.bin", [_encode_camera(intrinsics, size)])
    _write_records(directory / "images.bin", images)
    _write_records(directory / "points3D.bin", _encode_points(tracks))


def _write_records(path: Path, records: list[bytes]) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(records)))
        file.writelines(records)


def _encode_camera(intrinsics: np.ndarray, size: tuple[int, int]) -> bytes:
    height, width = size
    (fx, _, cx), (_, fy, cy), _ = intrinsics + HALF_PIXEL_OFFSET
    return struct.pack("<IiQQ4d", CAMERA_ID, PINHOLE_MODEL_ID, width, height, fx, fy, cx, cy)


def _encode_image(image_id: int, name: str, camera_from_world: np.ndarray, observations: Observations) -> bytes:
    quaternion = Rotation.from_matrix(camera_from_world[:3, :3]).as_quat(scalar_first=True)
    header = struct.pack("<I4d3dI", image_id, *quaternion, *camera_from_world[:3, 3], CAMERA_ID)
    rows = np.zeros(len(observations.pixels), OBSERVATION_DTYPE)
    rows["pixel"] = observations.pixels + HALF_PIXEL_OFFSET[:2, 2]
    rows["point_id"] = observations.point_indices + 1
    return b"".join([header, name.encode(), b"\0", struct.pack("<Q", len(rows)), rows.tobytes()])


def _encode_points(tracks: PointTracks) -> list[bytes]:
    """Return the record of each point, which ends with its track: pairs of an image ID and an observation's index."""
    point_indices = np.concatenate([frame.point_indices for frame in tracks.observations])
    observation_counts = [len(frame.point_indices) for frame in tracks.observations]
    image_ids = np.repeat(np.arange(len(observation_counts)) + 1, observation_counts)
    observation_indices = np.concatenate([np.arange(count) for count in observation_counts])
    elements = np.column_stack([image_ids, observation_indices]).astype("<u4")[point_indices.argsort(kind="stable")]

    track_lengths = np.bincount(point_indices, minlength=len(tracks.cloud.points))
    rows = np.zeros(len(track_lengths), POINT_DTYPE)
    rows["id"] = np.arange(len(rows)) + 1
    rows["position"] = tracks.cloud.points
    rows["color"] = tracks.cloud.colors
    rows["track_length"] = track_lengths
    return [row.tobytes() + track.tobytes() for row, track in zip(rows, np.split(elements, track_lengths.cumsum()))]
