"""`nlspn-released`: the network that the checkpoints of Park et al. (2020) fit, and the layout of those checkpoints."""

from pathlib import Path

import torch
from torch import Tensor, nn

from dynafill.config.training import TrainingConfig
from dynafill.nn.layers import add_batch_norm
from dynafill.nn.pretrained import ImageNetNormalization
from dynafill.nn.propagation.base import compute_absolute_sum
from dynafill.nn.propagation.neighbors import RING_OFFSETS, SampledNeighborhood, build_neighbor_offsets
from dynafill.nn.propagation.non_local import NlspnHead, propagate_non_locally
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.resnet_encoder_decoder import LEAKY_SLOPE, RESNET_34_BLOCKS, ResNetEncoderDecoder
from dynafill.nn.tensors import disable_autocast
from dynafill.runs.weight_import import CheckpointLayout, map_resnet_stages
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.models.base import RANGE_IN_DEPTH_UNITS, DepthBackbone, DepthCompletionModel

NEIGHBOR_COUNT = len(RING_OFFSETS)
BRANCH_PREFIXES = ("id", "gd", "cf")  # in a checkpoint, of the initial depth, the guidance and the confidence
CONSTANT_KEYS = ("prop_layer.w", "prop_layer.b", "prop_layer.w_conf")  # ones and zeros for a deformable convolution


class ParallelBranches(nn.ModuleList):
    """Applies each of its layers to the same input."""

    def forward(self, features: Tensor) -> Tensor:
        """Return the layers' outputs for `features` [B, C, H, W], concatenated along the channels."""
        return torch.cat([branch(features) for branch in self], dim=1)


class ReleasedNlspnBackbone(DepthBackbone):
    """NLSPN with its propagation, at the `width` of `config`. Its layers work in meters."""

    needs_rgb = True
    feature_channels = NEIGHBOR_COUNT

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__()
        width = config.width
        self._depth_unit_m = config.range_m / RANGE_IN_DEPTH_UNITS
        self._feature_widths = [width, width, width // 2, width]  # of the three branches, and of the stems
        branch_widths = self._feature_widths[:-1]
        self.normalization = ImageNetNormalization()

        self.body = ResNetEncoderDecoder((3, 1), width, RESNET_34_BLOCKS)
        self.body.stems = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU())
            for inputs, outputs in ((3, width - width // 4), (1, width // 4))
        )
        self.body.up[-1] = ParallelBranches(
            add_batch_norm(nn.Conv2d(2 * width, branch_width, 3, padding=1)) for branch_width in branch_widths
        )
        self.body.last = nn.Identity()
        self.body.use_leaky_relus()
        self.stride = self.body.stride

        self.outputs = nn.ModuleList(
            nn.Conv2d(branch_width + width, outputs, 3, padding=1)
            for branch_width, outputs in zip(branch_widths, (1, NEIGHBOR_COUNT, 1))
        )
        self.predict = nn.Conv2d(NEIGHBOR_COUNT, 3 * NEIGHBOR_COUNT, 3, padding=1)  # two shifts and an affinity each
        for parameter in self.predict.parameters():
            nn.init.zeros_(parameter)
        self.factor = nn.Parameter(torch.tensor([NlspnHead.initial_factor]))

    def forward(self, inputs: SparseDepthInput, _encoding: DepthEncoding) -> DepthEstimate:
        """Complete `inputs`."""
        sparse_depth_m = self._depth_unit_m * inputs.sparse_depth
        features = self.body(self.normalization(inputs.rgb), sparse_depth_m).prediction  # float32
        *branch_features, stem_features = features.split(self._feature_widths, dim=1)
        with disable_autocast(features):
            depth_output, guidance, confidence_logit = (
                layer(torch.cat([branch, stem_features], dim=1)) for layer, branch in zip(self.outputs, branch_features)
            )
            initial_depth_m = nn.functional.leaky_relu(depth_output, LEAKY_SLOPE)
            neighborhood, weights = self._predict_neighbors(guidance, confidence_logit.sigmoid())
            depth_m = propagate_non_locally(
                initial_depth_m, sparse_depth_m, neighborhood, weights, NlspnHead.default_step_count
            )
        return DepthEstimate(depth_m / self._depth_unit_m, guidance, neighbor_positions=neighborhood.positions)

    def _predict_neighbors(self, guidance: Tensor, confidence: Tensor) -> tuple[SampledNeighborhood, Tensor]:
        """Return the neighbors and their weights [B, 8, H, W].

        The checkpoints were trained with the ring's offsets applied once for the confidence, and twice for the depth.
        """
        shifts_yx, affinities = self.predict(guidance).split(2 * NEIGHBOR_COUNT, dim=1)
        shifts = shifts_yx.unflatten(1, (NEIGHBOR_COUNT, 2)).flip(2).flatten(1, 2)
        confidence_offsets = build_neighbor_offsets(RING_OFFSETS, shifts)  # [B, 8, 2, H, W]
        depth_offsets = build_neighbor_offsets(RING_OFFSETS, confidence_offsets.flatten(1, 2))
        neighbor_confidence = SampledNeighborhood(confidence_offsets, pads_with_zeros=True).sample_neighbors(confidence)
        weights = affinities.tanh() / self.factor * neighbor_confidence
        normalized_weights = weights / compute_absolute_sum(weights).clamp(min=1)
        return SampledNeighborhood(depth_offsets, pads_with_zeros=True), normalized_weights


def build_released_nlspn(config: TrainingConfig) -> DepthCompletionModel:
    """Build `nlspn-released` with the width of `config`."""
    return DepthCompletionModel(ReleasedNlspnBackbone(config), config)


def list_nlspn_layouts(network: DepthCompletionModel, path: Path) -> list[CheckpointLayout]:
    """Return the layout of the checkpoint at `path`, for the `network` that `build_released_nlspn` has built."""
    backbone = network.backbone
    assert isinstance(backbone, ReleasedNlspnBackbone)
    body_paths = map_resnet_stages(backbone.body) | {"stems.0": "conv1_rgb", "stems.1": "conv1_dep"}
    body_paths |= {f"up.{index}": f"dec{number}" for index, number in enumerate((5, 4, 3, 2))}
    paths = {f"body.{module_path}": source for module_path, source in body_paths.items()}
    for index, prefix in enumerate(BRANCH_PREFIXES):
        paths[f"body.up.4.{index}"] = f"{prefix}_dec1"
        paths[f"outputs.{index}"] = f"{prefix}_dec0.0"
    paths |= {"predict": "prop_layer.conv_offset_aff", "factor": "prop_layer.aff_scale_const"}
    return [CheckpointLayout(backbone, path, paths, "net", CONSTANT_KEYS, required_flags=("legacy",))]
