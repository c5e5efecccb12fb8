"""SAM 2.1, which segments the object in each of several boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dynafill.nn.pretrained import ImageNetNormalization, load_sam

BOXES_PER_BATCH = 16  # The decoder copies the image's features for each box.


class BoxSegmenter(nn.Module):
    """SAM 2.1 for an input whose sides are any multiples of 32.

    `Sam2Model.forward` accepts only one square size, so this module calls its parts. The time is proportional to the
    number of pixels, so a crop around the boxes is faster than the whole image at the same resolution.
    """

    def __init__(self) -> None:
        super().__init__()
        self.normalization = ImageNetNormalization()
        self.network = load_sam()

    def forward(self, rgb: Tensor, boxes: Sequence[Tensor]) -> list[Tensor]:
        """Return, for each image of `rgb` [B, 3, H, W], the mask logits [N, H / 4, W / 4] of its `boxes` [N, 4].

        A box is x1, y1, x2, y2 as fractions of the image. The prompts and the decoder stay in float32 on a GPU too.
        """
        with torch.autocast(rgb.device.type, torch.float16, enabled=rgb.is_cuda):
            feature_pyramid = self.network.vision_encoder(self.normalization(rgb)).fpn_hidden_states
        return [
            self._decode_masks([level[index : index + 1].float() for level in feature_pyramid], image_boxes)
            for index, image_boxes in enumerate(boxes)
        ]

    def _decode_masks(self, feature_pyramid: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """Return the mask logits [N, H / 4, W / 4] of `boxes` [N, 4], from the `feature_pyramid` of one image."""
        network = self.network
        decoder = network.mask_decoder
        fine_features, medium_features, features = feature_pyramid
        image_inputs = {
            "image_embeddings": features + network.no_memory_embedding.view(1, -1, 1, 1),  # [1, 256, H / 16, W / 16]
            "image_positional_embeddings": self._embed_positions(features),
            "dense_prompt_embeddings": network.prompt_encoder.no_mask_embed.weight.view(1, -1, 1, 1),
            "high_resolution_features": [decoder.conv_s0(fine_features), decoder.conv_s1(medium_features)],
        }
        prompt_boxes = boxes[None] * network.prompt_encoder.input_image_size  # [1, N, 4]
        prompts, _ = network.prompt_encoder(None, None, prompt_boxes, None)  # [1, N, 3, 256]
        outputs = [
            decoder(sparse_prompt_embeddings=batch, multimask_output=False, **image_inputs)
            for batch in prompts.split(BOXES_PER_BATCH, dim=1)
        ]
        return torch.cat([logits[0, :, 0] for logits, *_ in outputs])

    def _embed_positions(self, features: Tensor) -> Tensor:
        """Return the positional embedding [1, C, h, w] of the center of each cell of `features` [1, C, h, w]."""
        axes = [(torch.arange(side, device=features.device) + 0.5) / side for side in features.shape[-2:]]
        y, x = torch.meshgrid(axes, indexing="ij")
        return self.network.shared_image_embedding(torch.stack([x, y], dim=-1)).permute(2, 0, 1)[None]
