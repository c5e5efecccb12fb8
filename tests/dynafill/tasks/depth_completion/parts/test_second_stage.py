import torch

from dynafill.tasks.depth_completion.parts.second_stage import fuse_by_energy
from tests.support.depth_completion import build_perturbed_network, capture_inputs, create_random_inputs, has_gradient


def test_fusion_selects_by_the_energy_of_the_region():
    depth_features = torch.ones(1, 1, 5, 20)
    rgb_features = torch.zeros(1, 1, 5, 20)
    rgb_features[..., 2, 3] = 2  # larger, but not over its region
    rgb_features[..., 10:] = -2
    fused = fuse_by_energy(depth_features, rgb_features)
    assert (fused[..., :7] == 1).all()
    assert (fused[..., 10:] == -2).all()


def test_second_stage_reads_the_first_depth_and_shuffles_channels():
    network = build_perturbed_network("fcfr-net")
    stage = network.parts["second-stage"]
    calls = capture_inputs(stage.rgb_encoder[1])

    depth_m = network(create_random_inputs()).depth

    ((shuffled_features,),) = calls
    assert has_gradient(shuffled_features, network.backbone)
    assert has_gradient(shuffled_features, stage.rgb_encoder[0])
    assert has_gradient(depth_m, stage.rgb_encoder[-1])
