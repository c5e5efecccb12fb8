"""The streaming interface, mostly on frames that differ from the training data."""

from itertools import pairwise

import cv2
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits
from torch.utils.flop_counter import FlopCounterMode

from dynafill import Inpainter
from dynafill.geometry.camera import scale_intrinsics
from dynafill.tasks.inpainting.baselines import inpaint_telea
from dynafill.tasks.inpainting.evaluation.metrics import compute_motion_metrics
from dynafill.tasks.inpainting.models.fast.network import FastModel
from tests.support.inpainting import SMALL_INTRINSICS, compute_masked_error, create_config
from tests.support.scenes import create_box_mask

SIZE = (128, 128)  # of the recording's frames


@pytest.fixture
def untrained_inpainter():
    return Inpainter(FastModel(create_config()).eval(), SMALL_INTRINSICS.numpy())


@pytest.fixture
def unrelated_frame(paired_dataset, traffic_clip):
    """A frame from another street than `traffic_clip`."""
    return paired_dataset[(traffic_clip[0].frame_index + 250) % 500]


def step_with_pose(inpainter, frame):
    return inpainter.step(frame.rgb, frame.mask, frame.depth_m, frame.world_from_camera)


def upsample_threefold(image):
    return image.repeat(3, axis=0).repeat(3, axis=1)


@pytest.mark.parametrize(("size", "is_masked"), [((256, 256), False), ((45, 70), True)])
def test_step_accepts_any_size_and_mask_within_2_gflop(untrained_inpainter, size, is_masked):
    rgb = np.full((*size, 3), 99, np.uint8)
    with FlopCounterMode(display=False) as counter:
        result = untrained_inpainter.step(rgb, np.full(size, is_masked), np.ones(size), np.eye(4))
    assert result.rgb.shape == (*size, 3)
    assert result.depth.shape == size
    assert np.isfinite(result.depth).all()
    assert 0 < counter.get_total_flops() < 2e9


def test_step_accepts_nested_lists_and_poses_in_utm_coordinates(untrained_inpainter):
    inpainter = Inpainter(untrained_inpainter.network, SMALL_INTRINSICS.tolist())
    for northing_m in (5_400_000.01, 5_400_000.04):
        pose = [[1, 0, 0, 450_000], [0, 1, 0, northing_m], [0, 0, 1, 0], [0, 0, 0, 1]]
        result = inpainter.step(np.zeros((8, 8, 3), np.uint8), [[0] * 8] * 8, [[9.0] * 8] * 8, pose)
    assert result.pose.tolist() == pose
    assert inpainter.runner.motion[:3, 3] == pytest.approx([0, -0.03, 0], abs=1e-6)


def test_transposed_intrinsics_are_rejected(untrained_inpainter):
    with pytest.raises(ValueError, match=r"intrinsics must have the last row .* transposed"):
        Inpainter(untrained_inpainter.network, [[50, 0, 0], [0, 50, 0], [32, 32, 1]])


def test_step_returns_an_unmasked_frame_unchanged(untrained_inpainter):
    rgb = np.full((64, 64, 3), 99, np.uint8)
    result = untrained_inpainter.step(rgb, np.zeros((64, 64), bool), np.ones((64, 64)), np.eye(4))
    assert np.array_equal(result.rgb, rgb)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"rgb": np.zeros((8, 8, 3))}, "rgb must have dtype uint8, got float64"),
        ({"rgb": np.zeros((8, 8), np.uint8)}, r"rgb must have shape .* got \(8, 8\)"),
        ({"mask": np.zeros((8, 9))}, r"mask must have shape \(8, 8\) .* got \(8, 9\)"),
        ({"depth": np.zeros((8, 8, 1))}, r"depth must have shape \(8, 8\) .* got \(8, 8, 1\)"),
        ({"depth": np.full((8, 8), 1500, np.uint16)}, "float array in meters, got dtype uint16"),
        ({"mask": None}, "mask must be an array of numbers, got None"),
        ({"pose": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [3, 4, 5, 1]]}, "last row .* transposed"),
        ({"pose": [[1, 0], [0]]}, "pose must be an array of numbers"),
        ({"pose": np.eye(3)}, r"pose must have shape \(4, 4\), got \(3, 3\)"),
        ({"pose": np.full((4, 4), np.nan)}, "rigid"),
        ({"pose": np.diag([1, 1, -1, 1])}, "right-handed"),
    ],
)
def test_step_rejects_invalid_arguments(untrained_inpainter, arguments, expected_message):
    valid_arguments = {"rgb": np.zeros((8, 8, 3), np.uint8), "mask": np.zeros((8, 8), bool)}
    with pytest.raises(ValueError, match=expected_message):
        untrained_inpainter.step(**valid_arguments | arguments)


def test_step_without_depth_estimates_the_rotation(traffic_clip, paired_dataset):
    intrinsics = paired_dataset.intrinsics
    rotation, _ = cv2.Rodrigues(np.array([0.01, 0.03, -0.02]))
    rgb = traffic_clip[0].target_rgb
    homography = intrinsics @ rotation @ np.linalg.inv(intrinsics)
    inpainter = Inpainter.load("fast", intrinsics)
    inpainter.step(rgb, np.zeros(SIZE, bool))
    inpainter.step(cv2.warpPerspective(rgb, homography, SIZE, borderMode=cv2.BORDER_REFLECT), np.zeros(SIZE, bool))
    assert np.abs(inpainter.runner.motion[:3, :3] - rotation).max() < 0.004


def test_step_without_depth_discards_the_history_of_another_scene(traffic_clip, unrelated_frame, paired_dataset):
    inpainter = Inpainter.load("fast", paired_dataset.intrinsics)
    expected = inpainter.step(unrelated_frame.rgb, traffic_clip[0].mask)
    inpainter.reset()
    inpainter.step(traffic_clip[0].target_rgb, np.zeros(SIZE, bool))
    actual = inpainter.step(unrelated_frame.rgb, traffic_clip[0].mask)
    assert inpainter.runner.motion is None
    assert np.array_equal(actual.rgb, expected.rgb)


def test_step_discards_the_history_after_a_scene_change_or_a_covered_lens(
    traffic_clip, unrelated_frame, paired_dataset, monkeypatch
):
    # Otherwise, only the first frame of a stream would get texture.
    monkeypatch.setattr(FastModel, "max_texture_magnification", np.inf)
    frame = traffic_clip[0]
    expected = Inpainter.load("fast", paired_dataset.intrinsics).step(frame.rgb, frame.mask, frame.depth_m)
    inpainter = Inpainter.load("fast", paired_dataset.intrinsics)
    with pytest.raises(ValueError, match="rigid"):  # A rejected frame must not change the state either.
        inpainter.step(frame.rgb, frame.mask, frame.depth_m, np.full((4, 4), np.nan))
    for previous_frame in (unrelated_frame, frame._replace(depth_m=np.full(SIZE, 0.1))):
        inpainter.step(previous_frame.rgb, previous_frame.mask, previous_frame.depth_m)
        actual = inpainter.step(frame.rgb, frame.mask, frame.depth_m)
        assert np.array_equal(actual.rgb, expected.rgb)
        assert np.array_equal(actual.depth, expected.depth)


def inpaint_scaled_scene(inpainter, clip, scale):
    """Inpaint `clip` with all lengths times `scale`, and return the last colors and unscaled depths in its mask."""
    inpainter.reset()
    for frame in clip:
        pose = np.linalg.solve(clip[0].world_from_camera, frame.world_from_camera)
        pose[:3, 3] *= scale
        result = inpainter.step(frame.rgb, frame.mask, scale * frame.depth_m, pose)
    return result.rgb[clip[-1].mask].astype(int), result.depth[clip[-1].mask] / scale


def test_result_does_not_depend_on_the_scale_of_an_indoor_scene(traffic_clip, paired_dataset, trained_run):
    inpainter = Inpainter.load(trained_run, paired_dataset.intrinsics)
    rgb, depth_m = inpaint_scaled_scene(inpainter, traffic_clip, 0.2)
    smaller_rgb, smaller_depth_m = inpaint_scaled_scene(inpainter, traffic_clip, 0.06)
    target_depth_m = traffic_clip[-1].target_depth_m[traffic_clip[-1].mask]
    assert np.abs(rgb - smaller_rgb).mean() < 0.1
    assert np.median(np.abs(depth_m / smaller_depth_m - 1)) < 1e-3
    assert np.median(np.abs(depth_m / target_depth_m - 1)) < 0.3


@pytest.fixture(scope="module")
def included_model_scores(paired_dataset):
    """The included model's mean scores over 40 frames with traffic."""

    def has_traffic(index):
        return paired_dataset.read_mask(index).sum() > 99

    sequence = max(paired_dataset.recording.sequences, key=lambda indices: sum(map(has_traffic, indices)))
    recurrent_inpainter = Inpainter.load("fast", paired_dataset.intrinsics)
    stateless_inpainter = Inpainter.load("fast", paired_dataset.intrinsics)
    scores = {"recurrent_error": [], "stateless_error": [], "telea_error": [], "unchanged_fraction": []}
    for index in sequence[:40]:
        frame = paired_dataset[index]
        rgb = step_with_pose(recurrent_inpainter, frame).rgb
        if has_traffic(index):
            stateless_inpainter.reset()
            is_static = (frame.rgb == frame.target_rgb).all(2)
            scores["recurrent_error"].append(compute_masked_error(rgb, frame))
            scores["stateless_error"].append(
                compute_masked_error(step_with_pose(stateless_inpainter, frame).rgb, frame)
            )
            scores["telea_error"].append(compute_masked_error(inpaint_telea(frame.rgb, frame.mask), frame))
            scores["unchanged_fraction"].append((rgb == frame.rgb).all(2)[is_static].mean())
    return {name: np.mean(values) for name, values in scores.items()}


def test_included_model_improves_with_history(included_model_scores):
    assert included_model_scores["recurrent_error"] < 0.9 * included_model_scores["stateless_error"]


def test_included_model_outperforms_telea_without_history(included_model_scores):
    assert included_model_scores["stateless_error"] < 0.85 * included_model_scores["telea_error"]


def test_included_model_preserves_static_pixels(included_model_scores):
    assert included_model_scores["unchanged_fraction"] > 0.95


def test_stationary_camera_recovers_the_background_behind_a_large_occluder(traffic_clip):
    inpainter = Inpainter.load("fast")
    rgb = traffic_clip[0].target_rgb
    mask = np.zeros(SIZE, bool)
    for _ in range(4):
        inpainter.step(rgb, mask)
    mask[50:] = True
    result = inpainter.step(rgb * ~mask[..., None], mask)
    assert np.abs(result.rgb - rgb.astype(int)).mean() < 8


def test_large_frame_keeps_its_detail_and_depth(traffic_clip, paired_dataset, trained_run):
    large_size = (384, 384)
    large_intrinsics = scale_intrinsics(paired_dataset.intrinsics, SIZE, large_size)
    assert np.allclose(large_intrinsics, [[192, 0, 191.5], [0, 192, 191.5], [0, 0, 1]])
    grain = np.random.default_rng(0).integers(0, 2, (*large_size, 1), np.uint8) * np.uint8(8)
    small_inpainter = Inpainter.load(trained_run, paired_dataset.intrinsics)
    large_inpainter = Inpainter.load(trained_run, large_intrinsics)
    for frame in traffic_clip:
        rgb = upsample_threefold(frame.rgb).clip(4, 251) - 4 + grain
        mask = upsample_threefold(frame.mask)
        depth_m = upsample_threefold(frame.depth_m)
        expected = step_with_pose(small_inpainter, frame)
        result = large_inpainter.step(rgb, mask, depth_m, frame.world_from_camera)
    assert np.abs(result.rgb[1::3, 1::3] - expected.rgb.astype(int))[frame.mask].mean() < 3
    assert np.abs(result.rgb - rgb.astype(int))[~mask].mean() < 2  # Without the grain, the error would be 4.
    assert np.array_equal(result.depth[~mask], depth_m[~mask])


def test_estimated_pose_follows_a_turn(turning_clip, paired_dataset, trained_run):
    inpainter = Inpainter.load(trained_run, paired_dataset.intrinsics)
    poses = [inpainter.step(frame.rgb, frame.mask, frame.depth_m).pose for frame in turning_clip]
    positions_m = [frame.world_from_camera[:3, 3] for frame in turning_clip]
    distance_m = sum(np.linalg.norm(end - start) for start, end in pairwise(positions_m))
    errors = compute_motion_metrics(np.eye(4), poses[-1], turning_clip[0], turning_clip[-1])
    assert errors["motion_error_m"] < 0.1 * distance_m
    assert errors["motion_error_deg"] < 1.5


def test_step_accepts_sparse_and_invalid_depth_for_odometry(traffic_clip, paired_dataset, trained_run):
    inpainter = Inpainter.load(trained_run, paired_dataset.intrinsics)
    rng = np.random.default_rng(0)
    for frame in traffic_clip:
        depth_m = np.where(rng.random(SIZE) < 0.15, frame.depth_m, rng.choice([0, -1, np.nan, np.inf]))
        result = inpainter.step(frame.rgb, frame.mask, depth_m)
    expected_translation_m = np.linalg.solve(traffic_clip[0].world_from_camera, frame.world_from_camera)[:3, 3]
    assert np.linalg.norm(result.pose[:3, 3] - expected_translation_m) < 0.25 * np.linalg.norm(expected_translation_m)
    assert np.isfinite(result.depth).all()
    assert (result.depth[frame.mask] > 0).all()


def test_flow_alignment_of_a_drive_is_no_worse_than_single_frames(turning_clip):
    """Depth and poses are withheld, and a static occluder hides a street that moves with parallax."""
    inpainter = Inpainter.load("fast")
    stateless_inpainter = Inpainter.load("fast")
    errors = []
    for frame in turning_clip:
        frame = frame._replace(mask=frame.mask | create_box_mask(SIZE, 70, 12))
        stateless_inpainter.reset()
        results = [each.step(frame.rgb, frame.mask) for each in (inpainter, stateless_inpainter)]
        errors.append([compute_masked_error(result.rgb, frame) for result in results])
    aligned_error, stateless_error = np.mean(errors, axis=0)
    assert aligned_error < stateless_error


@pytest.mark.parametrize(("has_small_operations", "expected_count"), [(True, 4), (False, 6)])
def test_only_a_small_network_gets_fewer_threads(untrained_inpainter, has_small_operations, expected_count):
    network = untrained_inpainter.network
    network.has_small_operations = has_small_operations
    thread_counts = []
    network.register_forward_hook(lambda *_: thread_counts.append(torch.get_num_threads()))
    torch.get_num_threads()  # The first call initializes the count, and would override the limit.
    with threadpool_limits(6, "openmp"):
        Inpainter(network, None).step(np.zeros((32, 32, 3), np.uint8), np.eye(32))
        assert torch.get_num_threads() == 6
    assert thread_counts == [expected_count]
