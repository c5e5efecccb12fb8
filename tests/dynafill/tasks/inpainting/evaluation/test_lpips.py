import lpips
import pytest
import torch

from dynafill.nn.tensors import convert_to_tensor
from dynafill.tasks.inpainting.evaluation.lpips import LpipsDistance


def find_convolutions(network):
    return [layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@torch.no_grad()
def test_lpips_matches_the_reference_package(vgg_layers, traffic_frame, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # The package's file predates PyTorch 1.6.
        reference = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    for target, source in zip(find_convolutions(reference.net), find_convolutions(vgg_layers), strict=True):
        target.load_state_dict(source.state_dict())
    rgb = convert_to_tensor(traffic_frame.rgb)[None] / 255
    target_rgb = convert_to_tensor(traffic_frame.target_rgb)[None] / 255
    expected = reference(rgb, target_rgb, normalize=True).item()
    assert expected > 0.02
    assert LpipsDistance()(torch.cat([rgb, target_rgb]), target_rgb).tolist() == pytest.approx([expected, 0], abs=1e-5)
