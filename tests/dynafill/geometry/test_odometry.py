"""Visual odometry on recorded frames."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from dynafill.datasets.paired_frames import PairedDataset
from dynafill.geometry.camera import build_default_intrinsics
from dynafill.geometry.odometry import VisualOdometry, estimate_rotation

TEXTURE_SIZE = (128, 128)


def track_frames(odometry, images):
    """Return the estimated pose of each (rgb, depth_m) in `images`."""
    poses = []
    for rgb, depth_m in images:
        poses.append(odometry.estimate_pose(rgb))
        odometry.set_reference(rgb, depth_m, poses[-1])
    return np.array(poses)


def compute_step_lengths_m(poses):
    return np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)


def create_texture(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), np.uint8)
    return cv2.resize(noise, TEXTURE_SIZE, interpolation=cv2.INTER_CUBIC)


def test_odometry_follows_a_turn(paired_dataset, turn_frames):
    odometry = VisualOdometry(paired_dataset.intrinsics)
    poses = track_frames(odometry, [(frame.target_rgb, frame.target_depth_m) for frame in turn_frames])

    true_poses = np.array([frame.world_from_camera for frame in turn_frames])
    error = np.linalg.solve(np.linalg.solve(true_poses[0], true_poses[-1]), poses[-1])
    assert np.linalg.norm(error[:3, 3]) < 0.1 * compute_step_lengths_m(true_poses).sum()
    assert np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude()) < 1.5


def test_odometry_repeats_the_last_motion_after_a_blank_frame(paired_dataset, turn_frames):
    odometry = VisualOdometry(paired_dataset.intrinsics)
    poses = track_frames(odometry, [(frame.target_rgb, frame.target_depth_m) for frame in turn_frames])
    last_frame = turn_frames[-1]
    odometry.set_reference(np.zeros_like(last_frame.rgb), last_frame.depth_m, poses[-1])

    last_motion = np.linalg.solve(poses[-2], poses[-1])
    assert np.allclose(odometry.estimate_pose(last_frame.rgb), poses[-1] @ last_motion)
    assert odometry.is_lost


def test_odometry_never_jumps_on_small_frames(paired_dataset):
    small_dataset = PairedDataset(paired_dataset.recording, 64)
    step_lengths_m = []
    for frame_indices in paired_dataset.recording.sequences:
        frames = [small_dataset[index] for index in frame_indices]
        poses = track_frames(VisualOdometry(small_dataset.intrinsics), [(frame.rgb, frame.depth_m) for frame in frames])
        step_lengths_m.extend([0, *compute_step_lengths_m(poses)])
    assert np.median(step_lengths_m) > 0.3
    assert max(step_lengths_m) < 3  # The vehicle moves up to 1.1 m per frame.


def test_rotation_is_recovered_without_depth():
    intrinsics = build_default_intrinsics(TEXTURE_SIZE)
    rotation = Rotation.from_euler("xyz", (1, -2, 1), degrees=True).as_matrix()
    previous_rgb = create_texture(0)
    current_rgb = cv2.warpPerspective(previous_rgb, intrinsics @ rotation @ np.linalg.inv(intrinsics), TEXTURE_SIZE)
    motion = estimate_rotation(previous_rgb, current_rgb, np.zeros(TEXTURE_SIZE, bool), intrinsics)
    assert np.allclose(motion[:3, :3], rotation, atol=0.003)


def test_unrelated_images_have_no_rotation():
    intrinsics = build_default_intrinsics(TEXTURE_SIZE)
    assert estimate_rotation(create_texture(0), create_texture(1), np.zeros(TEXTURE_SIZE, bool), intrinsics) is None
