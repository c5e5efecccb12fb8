"""`early` and `sparse-to-dense`: one ResNet-34 encoder-decoder on the image and the measurements."""

import torch

from dynafill.config.training import Prefill, TrainingConfig
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.nn.resnet_encoder_decoder import RESNET_34_BLOCKS, ResNetEncoderDecoder
from dynafill.tasks.depth_completion.encoding import DepthEncoding, get_encoding_channels
from dynafill.tasks.depth_completion.models.base import DepthBackbone, DepthCompletionModel


class SingleBranchBackbone(DepthBackbone):
    """An encoder-decoder for `config`. With `has_separate_stems`, the image and the depth each have a first layer."""

    needs_rgb = True
    decodes_depth = True

    def __init__(self, config: TrainingConfig, has_separate_stems: bool) -> None:
        super().__init__()
        self._has_separate_stems = has_separate_stems
        channels = get_encoding_channels(config.prefill)
        stem_channels = channels if has_separate_stems else (sum(channels),)
        self.body = ResNetEncoderDecoder(stem_channels, config.width, RESNET_34_BLOCKS)
        if config.prefill != Prefill.NONE:
            self.body.zero_output()
        self.stride = self.body.stride
        self.feature_channels = self.body.feature_channels

    def load_imagenet_weights(self) -> None:
        """Initialize the encoder from ImageNet."""
        self.body.load_imagenet_weights()

    def forward(self, _inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Complete the frames that `encoding` describes."""
        images = [encoding.rgb_features, encoding.depth_features]
        output = self.body(*images) if self._has_separate_stems else self.body(torch.cat(images, dim=1))
        return DepthEstimate(encoding.decode_depth(output.prediction), output.features)


def build_early_fusion(config: TrainingConfig) -> DepthCompletionModel:
    """Build `early`, which concatenates the raw inputs, for `config`."""
    return DepthCompletionModel(SingleBranchBackbone(config, has_separate_stems=False), config)


def build_sparse_to_dense(config: TrainingConfig) -> DepthCompletionModel:
    """Build the network of Ma, Cavalheiro and Karaman (2019), for `config`."""
    return DepthCompletionModel(SingleBranchBackbone(config, has_separate_stems=True), config)
