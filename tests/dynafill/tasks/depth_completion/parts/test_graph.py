import torch

from dynafill.tasks.depth_completion.parts.graph import CoAttentionPropagation, build_graph
from tests.support.depth_completion import build_perturbed_network, create_random_inputs


def create_points():
    """Return [2, 3, 1, 12]: a row of nodes that alternate between two depths, and a frame with one node."""
    points = torch.zeros(2, 3, 1, 12)
    points[:, 0] = 0.1 * torch.arange(12)
    points[0, 2] = torch.tensor([10.0, 20.0]).repeat(6)
    points[1, 2, 0, 5] = 10
    return points


def test_neighbors_are_nearest_in_3d_and_in_the_same_frame():
    graph = build_graph(create_points())
    assert graph.cell_indices.tolist() == [*range(12), 17]
    assert graph.neighbor_indices[0].tolist() == [0, 2, 4, 6, 8, 10]
    assert graph.neighbor_indices[12].tolist() == [12] * 6


def test_color_features_weight_the_propagation_of_depth_features():
    torch.manual_seed(0)
    features = torch.randn(2, 8, 1, 12, requires_grad=True)
    propagated = CoAttentionPropagation(4)(features, build_graph(create_points()))
    (gradient,) = torch.autograd.grad(propagated[0, :4, 0, 0].sum(), features)
    assert gradient[0, 4:, 0].any(0).tolist() == [True, False] * 6


def test_depth_depends_on_a_linked_measurement_beyond_the_receptive_field():
    inputs = create_random_inputs(8, 128)
    sparse_depth = torch.zeros_like(inputs.sparse_depth)
    sparse_depth[..., 4, [2, 125]] = 10
    rgb = inputs.rgb.clone().requires_grad_()
    network = build_perturbed_network("nconv", parts=["graph"]).train()

    depth_m = network(inputs._replace(rgb=rgb, sparse_depth=sparse_depth)).depth

    (gradient,) = torch.autograd.grad(depth_m[0, 0, 4, 2], rgb)
    assert gradient[0, ..., 120:].any()
    assert not gradient[0, ..., 40:80].any()
