import pytest
import torch

from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.segmentation.models.adapnet import build_adapnet, build_small_adapnet


def test_adapnet_has_the_published_parameter_count():
    with torch.device("meta"):
        network = build_adapnet(load_training_config(None, {"model": "adapnet"}))
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(30.2e6, rel=0.03)


@pytest.mark.parametrize(("is_training", "expected_count"), [(True, 3), (False, 1)])
def test_auxiliary_heads_run_only_in_training(is_training, expected_count):
    network = build_small_adapnet(load_training_config(None, {"model": "adapnet-small", "width": 8}))
    outputs = network.train(is_training)(torch.rand(2, 3, 32, 48))
    assert [output.shape for output in outputs] == [(2, 13, 32, 48)] * expected_count
