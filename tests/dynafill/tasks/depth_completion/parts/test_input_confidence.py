import torch

from tests.support.depth_completion import build_narrow_network, create_random_inputs, minimize_loss

WALL_DEPTH_M = 10


def test_depth_error_alone_lowers_the_confidence_of_outliers():
    inputs = create_random_inputs(16, 16)
    is_measured = inputs.sparse_depth > 0
    is_outlier = inputs.sparse_depth > 19
    inputs = inputs._replace(sparse_depth=WALL_DEPTH_M * (is_measured + 2.0 * is_outlier))
    network = build_narrow_network("pncnn", parts=["input-confidence"])
    part = network.parts["input-confidence"]

    minimize_loss(part.parameters(), lambda: (network(inputs).depth - WALL_DEPTH_M).square(), 20, 0.01)

    confidence = part(inputs._replace(sparse_depth=inputs.sparse_depth / 16))
    assert confidence[is_outlier].mean() < 0.1 * confidence[is_measured & ~is_outlier].mean()
    assert torch.equal(confidence > 0, is_measured)
