"""`dino`: a linear layer on frozen DINOv2 features, which are similar for a simulated car and a real one."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.config.training import TrainingConfig
from dynafill.nn.pretrained import DINO_FEATURE_CHANNELS, DINO_PATCH_SIZE, ImageNetNormalization, load_dino_v2
from dynafill.recording.labels import CLASSES
from dynafill.tasks.segmentation.models.base import SegmentationModel
from dynafill.tasks.segmentation.models.detr import TrafficDetector

FEATURE_LAYER_COUNT = 4  # the last layers of the backbone
CELLS_PER_PATCH_SIDE = 2  # the resolution of the prediction
UPSAMPLING_FACTOR = 2  # Without upsampling, a distant car would be smaller than a patch.


def build_dino_segmenter(_config: TrainingConfig) -> "DinoSegmenter":
    """Return an untrained `DinoSegmenter`, whose architecture has no settings."""
    return DinoSegmenter()


class DinoSegmenter(SegmentationModel):
    """A linear probe of DINOv2. Its state dictionary omits the frozen backbone, which would be 99.6% of the file."""

    stride = DINO_PATCH_SIZE // UPSAMPLING_FACTOR

    def __init__(self) -> None:
        super().__init__()
        self.normalization = ImageNetNormalization()
        self.backbone = load_dino_v2()
        classifier = nn.Conv2d(FEATURE_LAYER_COUNT * DINO_FEATURE_CHANNELS, len(CLASSES) * CELLS_PER_PATCH_SIDE**2, 1)
        nn.init.zeros_(classifier.weight)
        self.head = nn.Sequential(classifier, nn.PixelShuffle(CELLS_PER_PATCH_SIDE))
        self.register_state_dict_post_hook(_remove_backbone_weights)
        self.register_load_state_dict_pre_hook(_add_backbone_weights)

    def forward(self, rgb: Tensor) -> list[Tensor]:
        """Return the logits [B, 13, H, W] of `rgb` [B, 3, H, W], as the only element of a list."""
        upsampled = F.interpolate(self.normalization(rgb), scale_factor=UPSAMPLING_FACTOR, mode="bicubic")
        layer_outputs = self.backbone(upsampled, output_hidden_states=True).hidden_states[-FEATURE_LAYER_COUNT:]
        # Each layer's output is [B, 1 + patches, C], and its first token is the class token.
        patch_tokens = torch.cat([self.backbone.layernorm(tokens[:, 1:]) for tokens in layer_outputs], dim=-1)
        grid_size = [side // self.stride for side in rgb.shape[-2:]]
        features = patch_tokens.mT.unflatten(2, grid_size)  # [B, layers * C, H / stride, W / stride]
        return [F.interpolate(self.head(features).float(), rgb.shape[-2:], mode="bilinear")]

    def build_region_detector(self) -> nn.Module:
        """Return a `TrafficDetector`: the probe is trained on streets only, and mistakes desks or screens for cars."""
        return TrafficDetector()


def _remove_backbone_weights(network: DinoSegmenter, state_dict: dict[str, Tensor], prefix: str, *_: object) -> None:
    for key in network.backbone.state_dict(prefix=f"{prefix}backbone."):
        del state_dict[key]


def _add_backbone_weights(network: DinoSegmenter, state_dict: dict[str, Tensor], prefix: str, *_: object) -> None:
    state_dict.update(network.backbone.state_dict(prefix=f"{prefix}backbone."))
