"""`graph`: the co-attention graph propagation and the symmetric gated fusion of ACMNet (Zhao et al., 2021).

At each scale, the cells that hold a measurement are the N nodes, and each is linked to its k nearest nodes in 3D.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.nn.layers import LEAKY_RELU_SLOPE, build_leaky_conv
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.tensors import concatenate_channels
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.parts.base import PartLayout, RefinementPart, ResidualUpdate
from dynafill.tasks.depth_completion.points import POINT_CHANNELS, compute_cell_points

STRIDES = (2, 4)
NEIGHBOR_COUNT = 6  # k, which includes the node itself
MODALITY_COUNT = 2  # depth and color
OFFSET_SCALE = 20  # brings the offset of a neighbor, as a fraction of the node's depth, to about 1


class MeasurementGraph(NamedTuple):
    """The nodes of a batch at one scale. No edge connects two frames."""

    cell_indices: Tensor  # [N]: flat indices into [B, h, w]
    neighbor_indices: Tensor  # [N, k]: indices of nodes
    offsets: Tensor  # [N, k, 3]: from each node to its neighbors, as fractions of its depth


def build_graph(points: Tensor) -> MeasurementGraph:
    """Link the cells of `points` [B, 3, h, w] whose z is positive. A frame with fewer than k nodes repeats one."""
    cell_points = points.flatten(2).mT  # [B, h * w, 3]
    is_node = cell_points[..., 2] > 0
    node_points = cell_points[is_node]  # [N, 3]

    neighbor_indices = []
    first_index = 0
    for frame_points in node_points.cpu().split(is_node.sum(1).tolist()):
        _, indices = KDTree(frame_points.numpy()).query(frame_points.numpy(), NEIGHBOR_COUNT)
        is_found = indices < len(frame_points)
        neighbor_indices.append(first_index + np.where(is_found, indices, indices[:, :1]))
        first_index += len(frame_points)
    neighbors = torch.from_numpy(np.concatenate(neighbor_indices)).to(points.device)

    offsets = (node_points[neighbors] - node_points[:, None]) / node_points[:, None, 2:]
    return MeasurementGraph(is_node.flatten().nonzero()[:, 0], neighbors, offsets)


class CoAttentionPropagation(nn.Module):
    """Averages each modality's `channels` features over a node's neighbors, with weights that both modalities set."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(
            nn.Linear(POINT_CHANNELS + MODALITY_COUNT * channels, channels),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Linear(channels, MODALITY_COUNT),
        )

    def forward(self, features: Tensor, graph: MeasurementGraph) -> Tensor:
        """Propagate `features` [B, 2 * channels, h, w] along `graph`. A cell without a node keeps its features."""
        channels_last = features.movedim(1, -1)
        cell_features = channels_last.flatten(0, 2)  # [B * h * w, 2 * channels]
        node_features = cell_features.index_select(0, graph.cell_indices)
        neighbor_features = node_features.index_select(0, graph.neighbor_indices.flatten())
        neighbor_features = neighbor_features.unflatten(0, graph.neighbor_indices.shape)  # [N, k, 2 * channels]

        differences = torch.cat([OFFSET_SCALE * graph.offsets, neighbor_features - node_features[:, None]], dim=2)
        weights = self.attention(differences).softmax(1)  # [N, k, 2]
        means = (weights[..., None] * neighbor_features.unflatten(2, (MODALITY_COUNT, -1))).sum(1).flatten(1)
        propagated = cell_features.index_copy(0, graph.cell_indices, means.to(features.dtype))
        return propagated.view(channels_last.shape).movedim(-1, 1)


class GraphLevel(nn.Module):
    """Halves the size of both modalities, with `depth_channels` and `rgb_channels`, and propagates `width` of each."""

    def __init__(self, depth_channels: int, rgb_channels: int, width: int) -> None:
        super().__init__()
        channels = MODALITY_COUNT * width
        self.depth_down = build_leaky_conv(depth_channels, width, stride=2)
        self.rgb_down = build_leaky_conv(rgb_channels, width, stride=2)
        self.propagation = CoAttentionPropagation(width)
        self.spread = nn.Conv2d(channels, channels, 3, padding=1, groups=MODALITY_COUNT)  # to the unmeasured cells
        self.gates = nn.Conv2d(channels, channels, 1)

    def forward(self, depth_features: Tensor, rgb_features: Tensor, graph: MeasurementGraph) -> Tensor:
        """Return [B, 2 * width, h, w] at the scale of `graph`, from `depth_features` and `rgb_features`."""
        features = concatenate_channels(self.depth_down(depth_features), self.rgb_down(rgb_features))
        features = features + F.leaky_relu(self.spread(self.propagation(features, graph)), LEAKY_RELU_SLOPE)
        other_modality = features.roll(features.shape[1] // MODALITY_COUNT, dims=1)
        return features + self.gates(features).sigmoid() * other_modality


class GraphPropagation(RefinementPart):
    """Propagates the backbone's features and the image's between the measurements, at two scales."""

    def __init__(self, layout: PartLayout) -> None:
        super().__init__()
        width = layout.width
        channels = MODALITY_COUNT * width
        self.levels = nn.ModuleList([GraphLevel(layout.feature_channels, layout.rgb_channels, width)])
        self.levels.extend(GraphLevel(width, width, width) for _ in STRIDES[1:])
        self.merge = build_leaky_conv(layout.feature_channels + channels, channels)
        self.update = ResidualUpdate(channels, layout.feature_channels)

    def forward(self, estimate: DepthEstimate, inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Correct `estimate` along the graphs of the measurements of `inputs`, in the residual unit of `encoding`."""
        depth_features = estimate.features
        rgb_features = encoding.rgb_features
        upsampled_levels = []
        for stride, level in zip(STRIDES, self.levels):
            features = level(depth_features, rgb_features, build_graph(compute_cell_points(inputs, stride)))
            depth_features, rgb_features = features.chunk(MODALITY_COUNT, dim=1)
            upsampled_levels.append(F.interpolate(features, inputs.rgb.shape[-2:], mode="bilinear"))
        graph_features = sum(upsampled_levels[1:], upsampled_levels[0])
        return self.update(estimate, self.merge(concatenate_channels(estimate.features, graph_features)), encoding)
