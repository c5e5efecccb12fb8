"""`input-confidence`: a learned weight for each measurement (Eldesokey et al., 2020; DeepLiDAR's occlusion mask).

It has no loss of its own. The depth's error lowers the weight of a measurement that contradicts the ground truth.
"""

from torch import Tensor, nn

from dynafill.config.training import Prefill
from dynafill.nn.layers import OutputLayer
from dynafill.nn.propagation.types import SparseDepthInput
from dynafill.tasks.depth_completion.encoding import PREFILL_CHANNELS, encode_inputs
from dynafill.tasks.depth_completion.parts.base import Hourglass, PartLayout

LOGIT_GAIN = 8  # Rejecting an outlier takes a weight that is orders of magnitude below its neighbors'.
MIN_CONFIDENCE = 1e-3  # The weights of a frame never sum to 0.


class InputConfidence(nn.Module):
    """An hourglass on the measurements, and also on the image if the model of `layout` has one."""

    def __init__(self, layout: PartLayout) -> None:
        super().__init__()
        self._uses_rgb = layout.has_rgb
        self.body = Hourglass(PREFILL_CHANNELS.depth + PREFILL_CHANNELS.rgb * layout.has_rgb, layout.width)
        self.output = OutputLayer(layout.width, 1)

    def forward(self, inputs: SparseDepthInput) -> Tensor:
        """Return the confidence [B, 1, H, W] of each measurement of `inputs`, up to 1, and 0 where there is none."""
        is_measured = (inputs.sparse_depth > 0).float()
        encoding = encode_inputs(inputs, is_measured, Prefill.SMOOTH)
        images = [encoding.depth_features]
        if self._uses_rgb:
            images.append(encoding.rgb_features)
        confidence = (LOGIT_GAIN * self.output(self.body(*images))).sigmoid()
        return is_measured * (MIN_CONFIDENCE + (1 - MIN_CONFIDENCE) * confidence)
