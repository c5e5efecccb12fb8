import pytest
import torch

from dynafill.tasks.inpainting.models.edgeconnect.network import EdgeConnectModel, PatchDiscriminator
from tests.support.inpainting import count_parameters_in_millions, create_config


@pytest.mark.parametrize("residual", [False, True])
def test_output_does_not_depend_on_the_masked_pixels(frame, residual):
    network = EdgeConnectModel(create_config(model="edgeconnect", width=4, residual=residual)).eval()
    altered_frame = frame._replace(
        rgb=frame.rgb.masked_fill(frame.mask, 0.3), depth_m=frame.depth_m.masked_fill(frame.mask, 1)
    )
    state = network.create_empty_state(frame)
    output, _ = network(frame, state)
    altered_output, _ = network(altered_frame, state)
    torch.testing.assert_close(output, altered_output)


def test_networks_have_the_published_parameter_counts():
    with torch.device("meta"):
        network = EdgeConnectModel(create_config(model="edgeconnect"))
        discriminator = PatchDiscriminator(3, 64)
    counts = [count_parameters_in_millions(part) for part in (network.edges, network.completion, discriminator)]
    assert [round(count, 1) for count in counts] == [10.8, 10.8, 2.8]
