import torch

from dynafill.tasks.depth_completion.models.penet import GeometricBlock
from dynafill.tasks.depth_completion.models.two_branch import TwoBranchBackbone
from tests.support.depth_completion import (
    build_narrow_network,
    build_perturbed_network,
    capture_inputs,
    create_random_inputs,
)


def test_recipe_ends_at_1024_channels_and_stride_32():
    with torch.device("meta"):
        backbone = build_narrow_network("penet", recipe="penet-kitti", width=64).backbone
    assert backbone.stride == 32
    assert backbone.depth_branch.blocks[-1].second[0].out_channels == 1024


@torch.no_grad()
def test_both_layers_of_every_block_get_the_points():
    network = build_perturbed_network("penet", head="none")
    blocks = [module for module in network.modules() if isinstance(module, GeometricBlock)]
    calls = [capture_inputs(layer) for block in blocks for layer in (block.first, block.second)]

    network(create_random_inputs())

    assert len(blocks) == 20
    assert all(features[:, -1].max() > 0.5 for ((features,),) in calls)  # z, in units of 16 m


def test_revision_1_keeps_the_backbone_of_stored_runs():
    assert isinstance(build_narrow_network("penet", revision=1).backbone, TwoBranchBackbone)
