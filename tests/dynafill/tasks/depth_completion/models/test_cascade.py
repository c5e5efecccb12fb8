from tests.support.depth_completion import build_perturbed_network, capture_inputs, create_random_inputs, has_gradient


def test_each_stage_refines_the_prediction_of_a_coarser_one():
    network = build_perturbed_network("msg-chn")
    stages = network.backbone.stages
    calls = [capture_inputs(stage) for stage in stages]

    estimate = network(create_random_inputs())

    stage_inputs = [arguments[0] for (arguments,) in calls]
    assert [stage_input.shape[-1] for stage_input in stage_inputs] == [8, 16, 32]
    assert has_gradient(stage_inputs[1], stages[0])
    assert has_gradient(stage_inputs[2], stages[1])
    assert has_gradient(estimate.branch_depths[0], network.backbone.rgb_encoder)
    assert not has_gradient(estimate.branch_depths[0], stages[1])
