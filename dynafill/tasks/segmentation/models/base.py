"""The interface of a segmentation network."""

from torch import nn


class SegmentationModel(nn.Module):
    """A network whose `forward(rgb)` maps images [B, 3, H, W] in [0, 1] to a list of class scores [B, 13, H, W].

    The first element is the prediction. In training mode, the outputs of auxiliary heads may follow it.
    """

    stride: int  # H and W must be multiples of it.

    def build_region_detector(self) -> nn.Module | None:
        """Return a module that restricts where this network may predict traffic at inference, or None.

        The module maps one image [1, 3, H, W] to a bool mask [H, W]. It is neither trained nor stored with the network.
        """
        return None
