"""Writes a recording as a file for the Rerun viewer. This starts neither the viewer nor a server.

Everything is in the right-handed world frame of `world_from_camera`.
"""

from collections.abc import Generator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import rerun as rr
import rerun.blueprint as rrb
from scipy.spatial.transform import Rotation

from carla_capture.errors import CaptureError
from dynafill.common.parallel import map_in_parallel
from dynafill.datasets.frame_sequence import KITTI_DEPTH_SCALE
from dynafill.datasets.paired_frames import PairedDataset
from dynafill.geometry.point_cloud import VoxelAccumulator
from dynafill.geometry.projection import transform_points
from dynafill.io.images import encode_image, quantize_depth
from dynafill.recording import Recording
from dynafill.recording.labels import PEDESTRIAN, VEHICLE
from dynafill.recording.poses import (
    BODY_FROM_OPTICAL,
    POSITION,
    RIGHT_HANDED_FROM_CARLA,
    convert_pose_to_matrix,
    world_from_camera,
)
from dynafill.recording.schema import FRAME_INTERVAL_S, WORLDS

APPLICATION_ID = "dynafill"
TIMELINE = "frame"
VEHICLE_PATH = "world/vehicle"
CAMERA_PATH = "world/camera"
IMAGE_PLANE_PATH = f"{CAMERA_PATH}/image"

VOXEL_SIZE_M = 0.2
CLOUD_FRAME_STRIDE = 5
MAX_CLOUD_WIDTH_PX = 256  # Wider images are downsampled for the point cloud.
COLORED_DEPTH_RANGE_M = (0, 80)
ROUTE_COLOR = (255, 170, 0)
LIDAR_COLOR = (0, 255, 160)
ROUTE_RADIUS_M = 0.15
BOX_RADIUS_UI_POINTS = 1
BOX_CLASSES = [(PEDESTRIAN, "pedestrian", (255, 60, 90)), (VEHICLE, "vehicle", (60, 200, 255))]

# The 3D view, in the vehicle's axes: x forward, y left, z up.
EYE_POSITION_M = (-14, 0, 12)
EYE_TARGET_M = (12, 0, 0)


def write_rerun_file(recording: Recording, path: Path, max_frame_count: int) -> None:
    """Write the first `max_frame_count` frames of `recording`, and its whole route, to the .rrd file `path`."""
    frame_count = min(len(recording), max_frame_count)
    read_frame = partial(_read_frame, recording, recording["actors/frame"][:])
    frames = map_in_parallel(read_frame, range(frame_count), "Rerun")
    with _open_stream(path) as stream, closing(frames):
        _log_constants(stream, recording)
        previous_town = None
        for sequence_frames, town in zip(recording.sequences, recording.column("town")):
            frame_indices = range(sequence_frames.start, min(sequence_frames.stop, frame_count))
            if not frame_indices:
                break
            stream.set_time(TIMELINE, sequence=frame_indices.start)
            stream.log("world/points", _build_point_cloud(recording, frame_indices))
            if town != previous_town:
                stream.log("world/route", _build_route(recording, town))
            previous_town = town
            for frame_index in frame_indices:
                stream.set_time(TIMELINE, sequence=frame_index)
                for entity_path, archetype in next(frames).items():
                    stream.log(entity_path, archetype)


@contextmanager
def _open_stream(path: Path) -> Generator[rr.RecordingStream]:
    """Yield a stream into the file `path`. The SDK reports a failed write only when the stream is flushed."""
    try:
        with rr.RecordingStream(APPLICATION_ID) as stream:
            stream.save(path, default_blueprint=_build_blueprint())
            yield stream
    except RuntimeError as error:
        raise CaptureError(f"{path.name} was not written ({error}): check the free space of its disk") from None


def _build_blueprint() -> rrb.Blueprint:
    """Return the layout: a 3D view that follows the vehicle, beside the images."""
    scene_view = rrb.Spatial3DView(
        name="scene",
        origin=VEHICLE_PATH,
        contents=["world/**", f"- {IMAGE_PLANE_PATH}/static", f"- {IMAGE_PLANE_PATH}/depth"],
        eye_controls=rrb.EyeControls3D(position=EYE_POSITION_M, look_target=EYE_TARGET_M, eye_up=(0, 0, 1)),
        line_grid=False,
    )
    extra_contents = {"dynamic": ["world/actors"], "static": [], "depth": []}
    image_views = [
        rrb.Spatial2DView(name=name, origin=IMAGE_PLANE_PATH, contents=[f"{IMAGE_PLANE_PATH}/{name}", *contents])
        for name, contents in extra_contents.items()
    ]
    layout = rrb.Horizontal(scene_view, rrb.Vertical(*image_views), column_shares=[2, 1])
    time_panel = rrb.TimePanel(timeline=TIMELINE, fps=1 / FRAME_INTERVAL_S, state="collapsed")
    return rrb.Blueprint(layout, time_panel, collapse_panels=True)


def _log_constants(stream: rr.RecordingStream, recording: Recording) -> None:
    height, width = recording.size
    stream.log("world", rr.ViewCoordinates.RIGHT_HAND_Z_UP, rr.AnnotationContext(BOX_CLASSES), static=True)
    # Like the stored K, Rerun puts the center of pixel i at i + 0.5.
    pinhole = rr.Pinhole(image_from_camera=recording["K"][:], width=width, height=height, image_plane_distance=1)
    stream.log(IMAGE_PLANE_PATH, pinhole, static=True)


def _read_frame(recording: Recording, actor_frames: np.ndarray, frame_index: int) -> dict[str, rr.AsComponents]:
    """Return everything that changes at `frame_index`, by entity path. `actor_frames` is `actors/frame`."""
    first_row, stop_row = actor_frames.searchsorted([frame_index, frame_index + 1])
    entities: dict[str, rr.AsComponents] = {
        CAMERA_PATH: _build_transform(world_from_camera(recording["dynamic/pose"][frame_index])),
        VEHICLE_PATH: _build_transform(_convert_body_poses(recording["dynamic/ego_pose"][frame_index])),
        "world/actors": _build_boxes(recording, slice(first_row, stop_row)),
    }
    for world in WORLDS:
        jpeg = encode_image(recording.read(f"{world}/rgb", frame_index), ".jpg")
        entities[f"{IMAGE_PLANE_PATH}/{world}"] = rr.EncodedImage(contents=jpeg, media_type="image/jpeg")
    depth_units = quantize_depth(recording.read("dynamic/depth", frame_index), KITTI_DEPTH_SCALE)
    entities[f"{IMAGE_PLANE_PATH}/depth"] = rr.EncodedDepthImage(
        encode_image(depth_units),
        media_type="image/png",
        meter=KITTI_DEPTH_SCALE,
        depth_range=np.multiply(COLORED_DEPTH_RANGE_M, KITTI_DEPTH_SCALE),
    )
    if "lidar" in recording.sensors:
        optical_points = recording.read_lidar_points("dynamic", frame_index)[:, :3] @ BODY_FROM_OPTICAL[:3, :3]
        entities[f"{CAMERA_PATH}/lidar"] = rr.Points3D(optical_points, colors=LIDAR_COLOR)
    return entities


def _convert_body_poses(poses: np.ndarray) -> np.ndarray:
    """Return world_from_body [..., 4, 4] for CARLA's `poses` [..., 6], with y negated in the world and in the body."""
    return RIGHT_HANDED_FROM_CARLA @ convert_pose_to_matrix(poses) @ RIGHT_HANDED_FROM_CARLA


def _build_transform(matrix: np.ndarray) -> rr.Transform3D:
    return rr.Transform3D(translation=matrix[:3, 3], mat3x3=matrix[:3, :3])


def _build_boxes(recording: Recording, rows: slice) -> rr.Boxes3D:
    """Return the boxes in `rows` of `actors/`."""
    carla_centers_m, half_extents_m = np.hsplit(recording["actors/box"][rows], 2)  # [N, 3] each, in the actors' axes
    centers_m = transform_points(carla_centers_m, RIGHT_HANDED_FROM_CARLA)
    world_from_actor = _convert_body_poses(recording["actors/pose"][rows])
    rotations = world_from_actor[:, :3, :3]
    return rr.Boxes3D(
        centers=np.matvec(rotations, centers_m) + world_from_actor[:, :3, 3],
        half_sizes=half_extents_m,
        quaternions=Rotation.from_matrix(rotations).as_quat(),
        class_ids=recording["actors/class"][rows],
        radii=rr.Radius.ui_points(BOX_RADIUS_UI_POINTS),
        show_labels=False,
    )


def _build_route(recording: Recording, town: str) -> rr.LineStrips3D:
    """Return the vehicle's path in each sequence of `recording` that is in `town`."""
    positions_m = transform_points(recording["dynamic/ego_pose"][:, POSITION], RIGHT_HANDED_FROM_CARLA)
    sequences = zip(recording.sequences, recording.column("town"))
    strips = [positions_m[frame_indices] for frame_indices, sequence_town in sequences if sequence_town == town]
    return rr.LineStrips3D(strips, colors=ROUTE_COLOR, radii=ROUTE_RADIUS_M)


def _build_point_cloud(recording: Recording, frame_indices: range) -> rr.Points3D:
    """Return the colored surfaces that the static world shows in `frame_indices`."""
    dataset = PairedDataset(recording, MAX_CLOUD_WIDTH_PX)
    accumulator = VoxelAccumulator(dataset.intrinsics, VOXEL_SIZE_M)
    for frame_index in frame_indices[::CLOUD_FRAME_STRIDE]:
        rgb = dataset.read_image("static/rgb", frame_index)
        depth_m = dataset.read_image("static/depth", frame_index)
        accumulator.add_frame(rgb, depth_m, dataset.get_pose(frame_index))
    cloud = accumulator.build_point_cloud()
    return rr.Points3D(cloud.points, colors=cloud.colors, radii=VOXEL_SIZE_M / 2)
