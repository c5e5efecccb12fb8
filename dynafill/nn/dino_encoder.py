"""The first blocks of DINOv2-small, for inference. Importing transformers would take as long as 30 images do."""

from collections.abc import Mapping
from functools import lru_cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.nn.pretrained import DINO_FEATURE_CHANNELS, DINO_PATCH_SIZE, ImageNetNormalization
from dynafill.nn.quantized_linear import QuantizedLinear

TOTAL_BLOCK_COUNT = 12
HEAD_COUNT = 6
PRETRAINED_GRID_SIZE = (37, 37)
NORM_EPSILON = 1e-6
ATTENTION_INPUT_NAMES = ("attention.attention.query", "attention.attention.key", "attention.attention.value")
CACHED_GRID_SIZE_COUNT = 4

type Tensors = Mapping[str, Tensor]  # by their keys in the file of facebook/dinov2-small


class DinoEncoder(nn.Module):
    """Runs `block_count` blocks of `tensors`, and the next block's normalization. `is_quantized` needs a CPU."""

    def __init__(self, tensors: Tensors, block_count: int, is_quantized: bool) -> None:
        super().__init__()
        self.normalization = ImageNetNormalization()
        projection_name = "embeddings.patch_embeddings.projection"
        self.projection = _create_linear(
            tensors[f"{projection_name}.weight"].flatten(1), tensors[f"{projection_name}.bias"]
        )
        positions = tensors["embeddings.position_embeddings"][0]  # [1 + patch, C]
        self.class_token = nn.Buffer(tensors["embeddings.cls_token"][0] + positions[:1])
        self._get_positions = lru_cache(CACHED_GRID_SIZE_COUNT)(partial(_resize_positions, positions[1:].clone()))
        blocks = [TransformerBlock(tensors, f"encoder.layer.{index}", is_quantized) for index in range(block_count)]
        self.blocks = nn.Sequential(*blocks)
        self.norm = _create_norm(tensors, f"encoder.layer.{block_count}.norm1")

    def forward(self, rgb: Tensor) -> Tensor:
        """Return the patch tokens [h, w, C] of `rgb` [3, 14 h, 14 w]."""
        rows = self.normalization(rgb).unfold(1, DINO_PATCH_SIZE, DINO_PATCH_SIZE)
        patches = rows.unfold(2, DINO_PATCH_SIZE, DINO_PATCH_SIZE).movedim(0, 2)  # [h, w, 3, 14, 14]
        grid_size = patches.shape[:2]
        tokens = self.projection(patches.flatten(2).flatten(0, 1)) + self._get_positions(grid_size, rgb.device)
        tokens = self.blocks(torch.cat([self.class_token, tokens]))  # [1 + h × w, C]
        return self.norm(tokens[1:]).unflatten(0, grid_size)


class TransformerBlock(nn.Module):
    """The block `name` of `tensors`, with its layer scales multiplied into the weights."""

    def __init__(self, tensors: Tensors, name: str, is_quantized: bool) -> None:
        super().__init__()

        def load_linear(*layer_names: str, scale_name: str | None = None) -> nn.Module:
            weight = torch.cat([tensors[f"{name}.{layer_name}.weight"] for layer_name in layer_names])
            bias = torch.cat([tensors[f"{name}.{layer_name}.bias"] for layer_name in layer_names])
            if scale_name is not None:
                scale = tensors[f"{name}.{scale_name}.lambda1"]
                weight *= scale[:, None]
                bias *= scale
            linear = _create_linear(weight, bias)
            return QuantizedLinear(linear) if is_quantized else linear

        self.attention_input = nn.Sequential(
            _create_norm(tensors, f"{name}.norm1"), load_linear(*ATTENTION_INPUT_NAMES)
        )
        self.attention_output = load_linear("attention.output.dense", scale_name="layer_scale1")
        self.mlp = nn.Sequential(
            _create_norm(tensors, f"{name}.norm2"),
            load_linear("mlp.fc1"),
            nn.GELU(),
            load_linear("mlp.fc2", scale_name="layer_scale2"),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the next `tokens` [n, C]."""
        heads = self.attention_input(tokens).view(1, len(tokens), 3, HEAD_COUNT, -1)
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)  # [1, head, n, C / head] each
        attended = F.scaled_dot_product_attention(queries, keys, values)[0].transpose(0, 1).flatten(1)  # [n, C]
        tokens = tokens + self.attention_output(attended)
        return tokens + self.mlp(tokens)


def list_parameter_keys() -> list[str]:
    """Return the keys of all tensors, in the order of the parameters of `transformers.Dinov2Model`."""

    def list_layer_keys(*layer_names: str) -> list[str]:
        return [f"{layer_name}.{kind}" for layer_name in layer_names for kind in ("weight", "bias")]

    block_keys = [
        *list_layer_keys("norm1", *ATTENTION_INPUT_NAMES, "attention.output.dense"),
        "layer_scale1.lambda1",
        *list_layer_keys("norm2", "mlp.fc1", "mlp.fc2"),
        "layer_scale2.lambda1",
    ]
    return [
        *(f"embeddings.{key}" for key in ("cls_token", "mask_token", "position_embeddings")),
        *list_layer_keys("embeddings.patch_embeddings.projection"),
        *(f"encoder.layer.{index}.{key}" for index in range(TOTAL_BLOCK_COUNT) for key in block_keys),
        *list_layer_keys("layernorm"),
    ]


def _resize_positions(positions: Tensor, grid_size: tuple[int, ...], device: torch.device) -> Tensor:
    """Interpolate the pretrained `positions` [37 × 37, C] to [h × w, C] for `grid_size` (h, w), on `device`."""
    position_map = positions.T.unflatten(1, PRETRAINED_GRID_SIZE)[None]  # [1, C, 37, 37]
    return F.interpolate(position_map, grid_size, mode="bicubic")[0].flatten(1).T.contiguous().to(device)


def _create_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return linear


def _create_norm(tensors: Tensors, name: str) -> nn.LayerNorm:
    norm = nn.LayerNorm(DINO_FEATURE_CHANNELS, NORM_EPSILON)
    norm.load_state_dict({"weight": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]})
    return norm
