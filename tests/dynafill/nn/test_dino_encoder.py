"""The DINOv2 encoder, against transformers' implementation."""

import pytest
import torch
from torch.nn import functional as F

from dynafill.nn.dino_encoder import DinoEncoder, list_parameter_keys
from dynafill.nn.pretrained import DINO_V2, ImageNetNormalization, load_dino_v2
from dynafill.nn.quantized_linear import prefers_int8
from dynafill.nn.tensors import CPU
from tests.support.localization import require_dino_weights

BLOCK_COUNT = 8


@pytest.mark.slow
@torch.inference_mode()
def test_encoder_matches_transformers():
    require_dino_weights()
    network = load_dino_v2()
    with DINO_V2.open_tensors() as (_, tensors):
        encoder = DinoEncoder(tensors, BLOCK_COUNT, is_quantized=False)
        fastest_encoder = DinoEncoder(tensors, BLOCK_COUNT, prefers_int8(CPU))
    assert sorted(list_parameter_keys()) == sorted(tensors)

    batch = F.interpolate(torch.rand(1, 3, 9, 14), (56, 84), mode="bilinear")
    hidden_states = network(ImageNetNormalization()(batch), output_hidden_states=True).hidden_states
    expected = network.encoder.layer[BLOCK_COUNT].norm1(hidden_states[BLOCK_COUNT])[0, 1:].unflatten(0, (4, 6))
    torch.testing.assert_close(encoder(batch[0]), expected, atol=1e-3, rtol=1e-3)
    assert F.cosine_similarity(fastest_encoder(batch[0]), expected, dim=-1).mean() > 0.97
