import pytest
import torch

from dynafill.nn.frame import FrameBatch
from dynafill.nn.tensors import convert_to_tensor


@pytest.fixture
def frame(traffic_frame):
    """`traffic_frame` as a batch of one."""
    return FrameBatch(
        rgb=convert_to_tensor(traffic_frame.rgb)[None] / 255,
        depth_m=convert_to_tensor(traffic_frame.depth_m)[None],
        mask=convert_to_tensor(traffic_frame.mask)[None] > 0,
        K=torch.eye(3)[None],
        current_from_previous=torch.eye(4)[None],
    )
