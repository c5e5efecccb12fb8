import pytest
import torch

from dynafill.tasks.inpainting.models.fast.memory import KeyframeMemory
from dynafill.tasks.inpainting.models.fast.moments import summarize_moments
from tests.support.inpainting import SMALL_INTRINSICS, create_translation

WALL_DEPTH_M = 8
KEYFRAME_SOURCE = 0
LATEST_SOURCE = 1


def create_empty_memory(rgb):
    return KeyframeMemory._make(tensor[0] for tensor in KeyframeMemory.create_empty(rgb[None]))


def insert_wall(memory, rgb, visibility=1.0):
    """Insert a frame of a stationary camera that faces a wall."""
    inverse_depth = torch.full_like(rgb[:1], 1 / WALL_DEPTH_M)
    memory = memory.apply_motion(SMALL_INTRINSICS, torch.eye(4))
    return memory.insert_frame(rgb, inverse_depth, torch.full_like(inverse_depth, visibility))


@pytest.fixture
def wall_memory(random_rgb):
    return insert_wall(create_empty_memory(random_rgb), random_rgb)


@pytest.fixture
def occluded_memory(random_rgb):
    """The wall was observed once between two inpainted frames, and then the camera moved 1 m sideways."""
    memory = insert_wall(create_empty_memory(random_rgb), torch.zeros_like(random_rgb), visibility=0)
    memory = insert_wall(memory, random_rgb)
    memory = insert_wall(memory, torch.full_like(random_rgb, 0.5), visibility=0)
    return memory.apply_motion(SMALL_INTRINSICS, create_translation(x=1))


def sample_row(memory, depth_m):
    """Return the statistics of columns 20 to 39 of row 9, assuming that they are at `depth_m`."""
    rows = torch.full([20], 9)
    inverse_depth = torch.full([20], 1 / depth_m)
    moments = memory.sample_keyframes(SMALL_INTRINSICS, rows, torch.arange(20, 40), inverse_depth, "bicubic")
    return summarize_moments(moments)


def test_keyframes_include_the_latest_frame_and_span_16_frames():
    rgb = torch.zeros(3, 4, 4)
    memory = create_empty_memory(rgb)
    for frame_count in range(1, 70):
        memory = insert_wall(memory, rgb)
        if frame_count >= 32:
            ages = frame_count - memory.frame_numbers
            assert ages.min() == 0
            assert 16 <= ages.max() < 32
            assert len(ages.unique()) == 6


def test_sample_keyframes_prefers_observed_pixels_to_inpainted_ones(occluded_memory, random_rgb):
    statistics = sample_row(occluded_memory, WALL_DEPTH_M)
    expected_rgb = random_rgb[:, 9, 16:36]  # The disparity is 32 / 8 pixels.
    assert torch.allclose(statistics.rgb[:, KEYFRAME_SOURCE], expected_rgb, atol=1e-3)
    assert statistics.weight[0, KEYFRAME_SOURCE].min() > 0.9


def test_sample_keyframes_also_returns_the_latest_result(occluded_memory):
    statistics = sample_row(occluded_memory, WALL_DEPTH_M)
    assert torch.allclose(statistics.rgb[:, LATEST_SOURCE], torch.tensor(0.5), atol=1e-3)


def test_sample_keyframes_gives_no_weight_to_another_surface(occluded_memory):
    assert sample_row(occluded_memory, WALL_DEPTH_M / 2).weight[0, KEYFRAME_SOURCE].max() < 1e-4


def test_latest_inverse_depth_is_warped_into_the_hole(wall_memory):
    hole = torch.zeros(64, 64, dtype=torch.bool)
    hole[30:45, 20:40] = True
    memory = wall_memory.apply_motion(SMALL_INTRINSICS, create_translation(z=-2))
    assert torch.allclose(memory.warp_latest_inverse_depth(SMALL_INTRINSICS, hole)[hole], torch.tensor(1 / 6))


def test_background_mean_ignores_translation(wall_memory, random_rgb):
    memory = wall_memory.apply_motion(SMALL_INTRINSICS, create_translation(z=-2))
    assert torch.allclose(summarize_moments(memory.background_mean).rgb, random_rgb, atol=1e-4)


def test_background_mean_follows_rotation(wall_memory, random_rgb):
    half_roll = torch.diag(torch.tensor([-1.0, -1, 1, 1]))
    memory = wall_memory.apply_motion(SMALL_INTRINSICS, half_roll)
    assert torch.allclose(summarize_moments(memory.background_mean).rgb, random_rgb.flip(1, 2), atol=1e-4)
