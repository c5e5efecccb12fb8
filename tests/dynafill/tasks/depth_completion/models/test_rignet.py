from tests.support.depth_completion import build_perturbed_network, capture_inputs, create_random_inputs, has_gradient


def test_depth_depends_on_every_hourglass():
    network = build_perturbed_network("rignet")
    depth_m = network(create_random_inputs()).depth
    assert [has_gradient(depth_m, hourglass) for hourglass in network.backbone.hourglasses] == [True, True]


def test_each_guidance_step_filters_the_result_of_the_previous_one():
    network = build_perturbed_network("rignet")
    guidance = network.backbone.depth_fusions[0]
    calls = capture_inputs(guidance.mixes[-1])

    depth_m = network(create_random_inputs()).depth

    ((last_step_input,),) = calls
    assert [has_gradient(last_step_input, guide) for guide in guidance.guides] == [True, True, True]
    assert has_gradient(depth_m, guidance.attention)
