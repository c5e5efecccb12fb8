import pytest
import safetensors.torch
import torch

from dynafill.nn.pretrained import RESNET_18_WEIGHTS
from dynafill.nn.resnet_encoder_decoder import RESNET_18_BLOCKS, ResNetEncoderDecoder


@pytest.mark.slow
@torch.no_grad()
def test_pretrained_stages_equal_those_of_torchvision(tmp_path, monkeypatch):
    """The weights are random, because the real ones need a download."""
    from torchvision.models import resnet18

    resnet = resnet18().eval()
    safetensors.torch.save_file(resnet.state_dict(), tmp_path / RESNET_18_WEIGHTS.filename)
    monkeypatch.setenv("DYNAFILL_WEIGHTS", str(tmp_path))
    network = ResNetEncoderDecoder((3,), width=64, block_counts=RESNET_18_BLOCKS).eval()

    network.load_imagenet_weights()

    features = torch.rand(1, 64, 16, 16)
    expected = torch.nn.Sequential(resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4)(features)
    torch.testing.assert_close(torch.nn.Sequential(*network.down[:4])(features), expected)
