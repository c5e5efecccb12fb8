"""Exports each sequence of a recording as a scene for 3D reconstruction, in the layout of COLMAP or of nerfstudio."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from carla_capture.recording_tools.export_selection import WorldSequence, describe_sequences, map_frames, write_files
from carla_capture.system.output_staging import stage_output
from dynafill.datasets.frame_sequence import format_frame_name
from dynafill.geometry.point_tracks import PointTracker, PointTracks
from dynafill.io.colmap_models import write_colmap_model
from dynafill.io.images import encode_image, quantize_depth
from dynafill.io.ply import write_ply

logger = logging.getLogger(__name__)

IMAGE_PATH_PATTERN = "images/{}.png"
NERFSTUDIO_DEPTH_PATH_PATTERN = "depths/{}.png"
NERFSTUDIO_DEPTH_SCALE = 1000  # units per meter; its default
POINT_CLOUD_FILE_NAME = "sparse_pc.ply"
OPTICAL_FROM_OPENGL = np.diag([1, -1, -1, 1.0])  # OpenGL's axes are x right, y up, z backward.


class SceneLayout(NamedTuple):
    """The files of a scene besides its images. In a pattern, `{}` stands for the frame's name."""

    mask_path_pattern: str
    depth_path_pattern: str | None
    write_model: Callable[[Path, WorldSequence, PointTracks], None]


def export_scenes(sequences: Sequence[WorldSequence], output_directory: Path, layout: SceneLayout) -> None:
    """Write each of `sequences` to its own directory in the new `output_directory`, in `layout`."""
    with (
        stage_output(output_directory) as root_directory,
        map_frames(partial(_write_frame, root_directory, layout), sequences) as frames,
    ):
        for sequence in sequences:
            tracker = PointTracker(sequence.recording.intrinsics, sequence.recording.size)
            for world_from_camera in sequence.read_camera_poses():
                rgb, background_depth_m = next(frames)
                tracker.add_frame(rgb, background_depth_m, world_from_camera)
            layout.write_model(root_directory / sequence.name, sequence, tracker.build_tracks())
    logger.info("%s has %s", output_directory, describe_sequences(sequences))
    logger.info("Each directory in it is one scene, such as %s", output_directory / sequences[0].name)


def _write_frame(
    root_directory: Path, layout: SceneLayout, sequence: WorldSequence, frame_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Write the files of a frame. Return its colors [H, W, 3], and its depth [H, W] with 0 on the traffic."""
    name = format_frame_name(frame_index)
    rgb = sequence.read_image("rgb", frame_index)
    depth_m = sequence.read_image("depth", frame_index)
    mask = sequence.read_mask(frame_index)
    files = {IMAGE_PATH_PATTERN.format(name): encode_image(rgb)}
    if layout.depth_path_pattern is not None:
        files[layout.depth_path_pattern.format(name)] = encode_image(quantize_depth(depth_m, NERFSTUDIO_DEPTH_SCALE))
    if mask is not None:
        files[layout.mask_path_pattern.format(name)] = encode_image(~mask * np.uint8(255))  # Both ignore black.
        depth_m = depth_m * ~mask
    write_files(root_directory / sequence.name, files)
    return rgb, depth_m


def _write_colmap_model(directory: Path, sequence: WorldSequence, tracks: PointTracks) -> None:
    recording = sequence.recording
    image_names = [f"{format_frame_name(frame_index)}.png" for frame_index in sequence.frame_indices]
    poses = sequence.read_camera_poses()
    write_colmap_model(directory / "sparse" / "0", recording.intrinsics, recording.size, image_names, poses, tracks)


def _write_nerfstudio_model(directory: Path, sequence: WorldSequence, tracks: PointTracks) -> None:
    path_patterns = {"file_path": IMAGE_PATH_PATTERN, "depth_file_path": NERFSTUDIO_DEPTH_PATH_PATTERN}
    if sequence.world == "dynamic":
        path_patterns["mask_path"] = NERFSTUDIO_LAYOUT.mask_path_pattern
    frames = []
    for frame_index, world_from_camera in zip(sequence.frame_indices, sequence.read_camera_poses()):
        paths = {key: pattern.format(format_frame_name(frame_index)) for key, pattern in path_patterns.items()}
        frames.append({**paths, "transform_matrix": (world_from_camera @ OPTICAL_FROM_OPENGL).tolist()})

    height, width = sequence.recording.size
    (fx, _, cx), (_, fy, cy), _ = sequence.recording["K"][:].tolist()  # Both put the center of pixel i at i + 0.5.
    transforms = {
        "camera_model": "OPENCV",
        "w": width,
        "h": height,
        "fl_x": fx,
        "fl_y": fy,
        "cx": cx,
        "cy": cy,
        "orientation_override": "none",  # The world's z is already up, which a tilted camera's mean up axis is not.
        "ply_file_path": POINT_CLOUD_FILE_NAME,
        "frames": frames,
    }
    (directory / "transforms.json").write_text(json.dumps(transforms, indent=2))
    write_ply(tracks.cloud, directory / POINT_CLOUD_FILE_NAME)


COLMAP_LAYOUT = SceneLayout("masks/{}.png.png", None, _write_colmap_model)
NERFSTUDIO_LAYOUT = SceneLayout("masks/{}.png", NERFSTUDIO_DEPTH_PATH_PATTERN, _write_nerfstudio_model)
