import torch

from dynafill.tasks.inpainting.models.fast.boundary_sampling import (
    AXIAL_OFFSETS,
    AXIAL_WEIGHTS,
    sample_boundary,
    widen_boundary_samples,
)
from dynafill.tasks.inpainting.models.fast.moments import compute_moments, summarize_moments
from tests.support.inpainting import SMALL_INTRINSICS

AXIAL_STEPS = [(0, -1), (0, 1), (-1, 0), (1, 0)]  # row and column step for left, right, up and down


def sample_by_scanning(moments, hole, row, column, step):
    """The reference implementation, for one pixel and one direction."""
    positions = [(row + step[0] * distance, column + step[1] * distance) for distance in range(1, 64)]
    valid_positions = [(y, x) for y, x in positions if 0 <= y < 64 and 0 <= x < 64 and not hole[y][x]]
    total = torch.zeros(len(moments))
    for offset, weight in zip(AXIAL_OFFSETS, AXIAL_WEIGHTS):
        if offset < len(valid_positions):
            total += weight * moments[:, *valid_positions[offset]]
    return total


def test_sample_boundary_matches_a_pixel_by_pixel_scan(random_rgb):
    hole = random_rgb[0] > 0.3
    moments = compute_moments(random_rgb, random_rgb[:1], (~hole)[None].float())
    rows, columns = torch.randint(64, (2, 50))
    samples = sample_boundary(moments, hole, SMALL_INTRINSICS, rows, columns)
    hole_rows = hole.tolist()
    for pixel_index, (row, column) in enumerate(zip(rows.tolist(), columns.tolist())):
        for direction, step in enumerate(AXIAL_STEPS):
            expected = sample_by_scanning(moments, hole_rows, row, column, step)
            assert torch.allclose(samples.moments[:, direction, pixel_index], expected, atol=1e-5)


def test_wide_samples_keep_the_rows_near_the_boundary_and_average_them_far_from_it():
    stripes = (torch.arange(64) % 2.0)[:, None].expand(3, 64, 64)
    hole = (torch.arange(64) >= 16).expand(64, 64)
    moments = compute_moments(stripes, torch.zeros(1, 64, 64), (~hole)[None].float())
    rows = torch.tensor([30, 31, 30, 31])
    columns = torch.tensor([16, 16, 50, 50])
    boundary = sample_boundary(moments, hole, SMALL_INTRINSICS, rows, columns)
    left_samples = summarize_moments(widen_boundary_samples(boundary, moments, rows, columns)).rgb[0, 0]
    assert torch.allclose(left_samples, torch.tensor([0, 1, 0.5, 0.5]), atol=0.02)


def test_wide_samples_keep_the_depth_of_their_row():
    inverse_depth = (0.1 + torch.arange(64) % 2 * 0.4)[:, None].expand(1, 64, 64)
    hole = (torch.arange(64) >= 16).expand(64, 64)
    moments = compute_moments(torch.zeros(3, 64, 64), inverse_depth, (~hole)[None].float())
    rows = torch.tensor([30, 31])
    columns = torch.tensor([50, 50])
    boundary = sample_boundary(moments, hole, SMALL_INTRINSICS, rows, columns)
    statistics = summarize_moments(widen_boundary_samples(boundary, moments, rows, columns))
    assert torch.allclose(statistics.log_inverse_depth[0, 0].exp(), torch.tensor([0.1, 0.5]), atol=0.002)
