"""Writes small recordings of noise, without a simulator."""

from dataclasses import replace

import numpy as np

from dynafill.recording.builder import RecordingHeader
from dynafill.recording.labels import VEHICLE, convert_tags_to_classes
from dynafill.recording.lidar import project_lidar_points
from dynafill.recording.poses import compute_carla_intrinsics, convert_matrix_to_pose, convert_pose_to_matrix
from dynafill.recording.schema import ACTOR_DTYPE, FramePair, SequenceInfo, WorldView
from dynafill.recording.writer import RecordingWriter

SEQUENCE_INFO = SequenceInfo("Town", "ClearNoon", "{}", 0, "controls", 0, "1+", 0.5, "full")
OPENDRIVE = "<map/>"
STATIC_CLASS_IDS = [0, 1, 2, 3, 5, 6, 7, 8, 9, 11, 12]
LARGE_SIZE = 128
VEHICLE_ID = 2**63 + 5  # The id of a parked vehicle is a 64-bit hash.
LIDAR_ROW_STRIDE = 4


def create_writer(path, width=8, height=6):
    """Return a writer that adds frames of `width` × `height` pixels to the recording at `path`."""
    return RecordingWriter(path, RecordingHeader(compute_carla_intrinsics(width, height, 90), "builtin", "0.9.16", {}))


def create_random_pair(rng):
    """Return a pair of 8 × 6 pixels in which every value is drawn from `rng`."""

    def create_view():
        rgb = rng.integers(0, 256, (6, 8, 3), np.uint8)
        tags = rng.integers(0, 29, (6, 8), np.uint8)
        depth_m = rng.uniform(0, 1000, (6, 8)).astype(np.float32)
        return WorldView(rgb, depth_m, convert_tags_to_classes(tags), tags, rng.normal(size=6), rng.normal(size=6))

    return FramePair(create_view(), create_view(), rng.random(), 3, np.zeros(2, ACTOR_DTYPE))


def create_large_pair():
    """Return a pair of `LARGE_SIZE` pixels per side whose color and labels are incompressible."""
    noise = np.random.default_rng(0).integers(0, 256, (LARGE_SIZE, LARGE_SIZE, 3), np.uint8)
    depth_m = np.ones((LARGE_SIZE, LARGE_SIZE), np.float32)
    view = WorldView(noise, depth_m, noise[..., 0], noise[..., 1], np.zeros(6), np.zeros(6))
    return FramePair(view, view, 0.0, 0, np.zeros(0, ACTOR_DTYPE))


def add_random_sequences(writer, lengths, seed=0):
    """Add a sequence of random pairs for each of `lengths` to `writer`, and return the pairs."""
    rng = np.random.default_rng(seed)
    pairs = []
    for length in lengths:
        for _ in range(length):
            pairs.append(create_random_pair(rng))
            writer.add_pair(pairs[-1])
        writer.end_sequence(SEQUENCE_INFO, OPENDRIVE)
    return pairs


def write_random_recording(path, lengths, seed=0):
    """Add a sequence for each of `lengths` to the recording at `path`, join it, and return the new pairs."""
    writer = create_writer(path)
    pairs = add_random_sequences(writer, lengths, seed)
    writer.close()
    return pairs


def write_straight_drive(
    path,
    lengths=(3, 2),
    seed=0,
    size=32,
    fov_deg=90,
    mount_m=(2, 0, 1.8),
    mount_deg=(0, 0, 0),
    sensors=(),
    version="0.9.16",
    opendrive=OPENDRIVE,
    **settings,
):
    """Write noise along a straight drive, with a new street every 10 frames and a 10 × 10 vehicle. Returns `path`.

    `size` is a side, or a width and a height. `sensors` may hold `instances` and `lidar`.
    """
    width, height = np.broadcast_to(size, 2).tolist()
    K = compute_carla_intrinsics(width, height, fov_deg)
    rng = np.random.default_rng(seed)
    settings = {"town": "Town", "max_drift_m": 0.005, "max_drift_deg": 0.01} | settings
    header = RecordingHeader(K, "builtin", version, settings)
    writer = RecordingWriter(path, header)
    for length in lengths:
        for _ in range(length):
            pair = _create_drive_pair(rng, writer.frame_count, (height, width), [*mount_m, *mount_deg])
            if "instances" in sensors:
                pair = _add_instances(pair)
            if "lidar" in sensors:
                pair = replace(pair, dynamic=_add_lidar(pair.dynamic, K), static=_add_lidar(pair.static, K))
            writer.add_pair(pair)
        writer.end_sequence(replace(SEQUENCE_INFO, town=settings["town"]), opendrive)
    writer.close()
    return path


def _add_instances(pair):
    actors = pair.actors.copy()
    actors["id"] = VEHICLE_ID
    actors["class"] = VEHICLE
    instances = (pair.dynamic.semantics == VEHICLE) * np.uint64(VEHICLE_ID)
    return replace(pair, dynamic=replace(pair.dynamic, instances=instances), actors=actors)


def _add_lidar(view, K):
    """Return `view` with a return at each pixel of every fourth row, except in the sky."""
    is_scanned = np.zeros(view.depth.shape, bool)
    is_scanned[::LIDAR_ROW_STRIDE] = True
    rows, columns = np.nonzero(is_scanned & (view.semantics != 0))
    forward_m = view.depth[rows, columns]
    right_m = (columns + 0.5 - K[0, 2]) / K[0, 0] * forward_m
    up_m = (K[1, 2] - rows - 0.5) / K[1, 1] * forward_m
    points = np.zeros((is_scanned.sum(), 4), np.float32)
    points[: len(rows)] = np.column_stack([forward_m, right_m, up_m, np.full(len(rows), 0.5)])
    return replace(view, lidar_points=points, lidar_depth=project_lidar_points(points, K, view.depth.shape))


def _create_drive_pair(rng, frame_index, shape, mount_pose):
    ego_pose = np.array([4.0 * frame_index, 5, 0, *rng.uniform(-20, 20, 3)])
    ego_from_camera = convert_pose_to_matrix(mount_pose)
    camera_pose = convert_matrix_to_pose(convert_pose_to_matrix(ego_pose) @ ego_from_camera)
    classes = rng.choice(STATIC_CLASS_IDS, shape).astype(np.uint8)
    depth_m = np.where(classes, rng.uniform(1, 999, shape), 1000).astype(np.float32)
    rgb = rng.integers(0, 256, (*shape, 3), np.uint8)
    static = WorldView(rgb, depth_m, classes, classes, camera_pose, ego_pose)

    dynamic_classes = classes.copy()
    dynamic_classes[:10, :10] = VEHICLE
    dynamic = replace(static, rgb=rgb // 2, depth=depth_m / 2, semantics=dynamic_classes)
    return FramePair(dynamic, static, 9.9 + frame_index / 10, frame_index // 10, np.zeros(1, ACTOR_DTYPE))
