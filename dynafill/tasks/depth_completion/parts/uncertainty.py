"""`uncertainty`: the expected absolute error of each pixel's depth (Eldesokey et al., 2020)."""

from dynafill.nn.layers import OutputLayer
from dynafill.nn.propagation.types import DepthEstimate, SparseDepthInput
from dynafill.tasks.depth_completion.encoding import DepthEncoding
from dynafill.tasks.depth_completion.parts.base import Hourglass, PartLayout, RefinementPart

INITIAL_FRACTION = 0.1  # of the encoding's residual unit
LOG_GAIN = 2
MAX_LOG_FACTOR = 10  # Keeps the uncertainty positive and finite.


class OutputUncertainty(RefinementPart):
    """Predicts the scale of a Laplace distribution. Its inputs are detached, so it never alters the depth."""

    def __init__(self, layout: PartLayout) -> None:
        super().__init__()
        self.body = Hourglass(layout.feature_channels + layout.depth_channels, layout.width)
        self.output = OutputLayer(layout.width, 1)

    def forward(self, estimate: DepthEstimate, _inputs: SparseDepthInput, encoding: DepthEncoding) -> DepthEstimate:
        """Add the uncertainty to `estimate`, from its features and those of `encoding`."""
        features = self.body(estimate.features.detach(), encoding.depth_features.detach())
        log_factor = (LOG_GAIN * self.output(features)).clamp(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)
        return estimate._replace(uncertainty=INITIAL_FRACTION * encoding.scale.detach() * log_factor.exp())
