import pytest
import torch

from dynafill.nn.projection import build_pixel_grid, invert_rigid_transform, reproject_depth_map, reproject_pixels

K = torch.tensor([[30.0, 0, 3.5], [0, 32, 2.5], [0, 0, 1]])


@pytest.fixture
def transform():
    twist = torch.tensor([[0, -0.1, 0.2, 0.5], [0.1, 0, -0.05, -0.2], [-0.2, 0.05, 0, 0.3], [0, 0, 0, 0]])
    return torch.linalg.matrix_exp(twist)


def test_rigid_inverse_equals_the_matrix_inverse(transform):
    torch.testing.assert_close(invert_rigid_transform(transform), torch.linalg.inv(transform))


def test_pixel_reprojection_equals_depth_map_reprojection(transform):
    inverse_depth = 1 / (2 + torch.rand(6, 8))
    x, y, depth_ratio = reproject_pixels(K, transform, *build_pixel_grid(inverse_depth), inverse_depth)
    expected = reproject_depth_map(K[None], transform[None], inverse_depth[None, None])
    torch.testing.assert_close(torch.stack([x, y, inverse_depth / depth_ratio]).flatten(1), torch.cat(expected))
