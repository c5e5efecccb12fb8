import torch
from torch.nn import functional as F

from dynafill.nn.image_ops import dilate_image, fill_push_pull, fill_rows


def test_dilation_equals_max_pooling():
    image = torch.rand(1, 3, 64, 64)
    assert torch.equal(dilate_image(image), F.max_pool2d(image, 3, stride=1, padding=1))


def test_row_fill_interpolates_between_valid_pixels():
    image = torch.tensor([[[[9.0, 1, 9, 9, 4, 9]]]])
    assert torch.allclose(fill_rows(image, image == 9), torch.tensor([1.0, 1, 2, 3, 4, 4]))


def test_row_fill_returns_zeros_for_a_row_without_valid_pixels():
    image = torch.tensor([[[[9.0, 1, 9], [9, 9, 9]]]])
    assert fill_rows(image, image == 9)[0, 0, 1].tolist() == [0, 0, 0]


def test_push_pull_spreads_one_valid_pixel_over_the_image():
    weight = torch.zeros(1, 1, 9, 14)
    weight[..., 2, 3] = 1
    torch.testing.assert_close(fill_push_pull(0.7 * weight, weight), torch.full_like(weight, 0.7))
