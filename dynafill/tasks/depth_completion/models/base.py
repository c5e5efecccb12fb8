"""A depth completion model: any prefill, backbone, parts and propagation head, in that order."""

import pkgutil
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from dynafill.config.training import Prefill, TrainingConfig
from dynafill.nn.layers import OutputLayer
from dynafill.nn.propagation.base import build_head
from dynafill.nn.propagation.registry import NO_HEAD
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.tasks.depth_completion.encoding import DepthEncoding, encode_inputs, get_encoding_channels
from dynafill.tasks.depth_completion.part_registry import INPUT_CONFIDENCE, PARTS
from dynafill.tasks.depth_completion.parts.base import PartLayout

RANGE_IN_DEPTH_UNITS = 5  # A backbone's depth unit is a fifth of `range_m`, so that a typical depth is about 1.
MIN_DEPTH_FRACTION = 0.5  # At inference, no depth is below this fraction of the frame's nearest measurement.


class DepthBackbone(nn.Module, ABC):
    """The network that predicts the initial dense depth. Its attributes tell generic code how to use it."""

    stride: int  # H and W must be multiples of this.
    feature_channels: int  # of `DepthEstimate.features`
    needs_rgb: bool  # If false, a black image replaces a missing one.
    # If true, the network works at any density and resolution, so `Completer` may downscale frames and adapt it.
    is_sensor_independent = False
    # If false, its depth does not come from `DepthEncoding.decode_depth`, and the model blends it with the prefill.
    decodes_depth = False

    @abstractmethod
    def forward(self, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete `inputs`, in which a typical depth is about 1, or their `encoding`."""

    def load_imagenet_weights(self) -> None:
        """Initialize the encoders from ImageNet. A backbone whose spec accepts `pretrained` overrides this."""
        raise NotImplementedError(f"{type(self).__name__} has no pretrained weights")


class DepthCompletionModel(nn.Module):
    """`backbone` with the prefill, the parts and the head of `config`. Its input and output are in meters.

    Attributes:
        needs_rgb: If false, a black image replaces a missing one.
        is_sensor_independent: Whether `Completer` may downscale frames and adapt the model.
    """

    def __init__(self, backbone: DepthBackbone, config: TrainingConfig) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = None if config.head == NO_HEAD else build_head(backbone.feature_channels, config)
        self.stride = backbone.stride
        self._depth_unit_m = config.range_m / RANGE_IN_DEPTH_UNITS
        self._prefill = config.prefill
        has_gate = config.prefill != Prefill.NONE and not backbone.decodes_depth
        self.prefill_gate = OutputLayer(backbone.feature_channels, 1) if has_gate else None

        specs = {name: spec for name, spec in PARTS.items() if name in config.parts}
        self.needs_rgb = backbone.needs_rgb or any(spec.needs_rgb for spec in specs.values())
        reads_intrinsics = any(spec.reads_intrinsics for spec in specs.values())
        self.is_sensor_independent = backbone.is_sensor_independent and not reads_intrinsics
        channels = get_encoding_channels(config.prefill)
        layout = PartLayout(config.width, backbone.feature_channels, channels.rgb, channels.depth, self.needs_rgb)
        self.parts = nn.ModuleDict()
        for name, spec in specs.items():
            self.parts[name] = pkgutil.resolve_name(spec.part_class)(layout)

    def get_reported_parameters(self) -> dict[str, float]:
        """Return the parameter count and the head's learned scalars, by their key in metrics.json."""
        scalars = {name: value.item() for name, value in self.get_learned_scalars().items()}
        return {"parameters": sum(parameter.numel() for parameter in self.parameters()), **scalars}

    def get_learned_scalars(self) -> dict[str, Tensor]:
        """Return the head's learned scalars by name."""
        return {} if self.head is None else self.head.get_learned_scalars()

    def forward(self, inputs: SparseDepthInput) -> DepthEstimate:
        """Complete `inputs`, whose H and W are multiples of `stride`."""
        sparse_depth = inputs.sparse_depth / self._depth_unit_m  # [B, 1, H, W]
        estimate = self._predict_initial_depth(inputs._replace(sparse_depth=sparse_depth))
        if self.head is not None:
            estimate = self.head(estimate, sparse_depth)

        estimate = _scale_depths(estimate, self._depth_unit_m)
        if self.training:  # A clamped pixel would have no gradient.
            return estimate
        nearest_depth = torch.where(sparse_depth > 0, sparse_depth, torch.inf).amin((2, 3), keepdim=True)
        min_depth_m = self._depth_unit_m * nearest_depth * MIN_DEPTH_FRACTION
        return estimate._replace(depth=estimate.depth.clamp(min=min_depth_m))

    def _predict_initial_depth(self, inputs: SparseDepthInput) -> DepthEstimate:
        """Run everything that precedes the head on `inputs`, which are in the backbone's depth unit."""
        has_confidence = INPUT_CONFIDENCE in self.parts
        confidence = self.parts[INPUT_CONFIDENCE](inputs) if has_confidence else (inputs.sparse_depth > 0).float()
        encoding = encode_inputs(inputs, confidence, self._prefill)
        estimate = self.backbone(inputs, encoding)
        if self.prefill_gate is not None:
            depth = torch.lerp(encoding.prefill, estimate.depth, self.prefill_gate(estimate.features))
            estimate = estimate._replace(depth=depth)
        for name, part in self.parts.items():
            if name != INPUT_CONFIDENCE:
                estimate = part(estimate, inputs, encoding)
        return estimate


def _scale_depths(estimate: DepthEstimate, factor: float) -> DepthEstimate:
    """Multiply every field of `estimate` that has the unit of depth by `factor`."""

    def scale_optional(depth: Tensor | None) -> Tensor | None:
        return None if depth is None else factor * depth

    return estimate._replace(
        depth=factor * estimate.depth,
        branch_depths=tuple(factor * depth for depth in estimate.branch_depths),
        uncertainty=scale_optional(estimate.uncertainty),
        surfaces=scale_optional(estimate.surfaces),
    )
