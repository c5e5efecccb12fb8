"""conv3 of Network in Network (Lin et al., 2014), with weights that the user converted from its Caffe model."""

from pathlib import Path

from torch import Tensor, nn

from dynafill.nn.pretrained import ImageNetNormalization, PretrainedWeights
from dynafill.tasks.localization.descriptors.pretrained_features import LayerDescriptor, TruncatedNetwork

LAYER_NAME = "conv3_relu"
CAFFE_INPUT_STD = (1 / 255, 1 / 255, 1 / 255)  # Caffe subtracts the mean and keeps the range of 255.


def create_nin_descriptor(weights_path: str) -> LayerDescriptor:
    """Return the descriptor with the state dictionary of `NetworkInNetwork` in the file `weights_path`."""
    network = NetworkInNetwork()
    PretrainedWeights(str(Path(weights_path).expanduser())).load_into(network)
    return LayerDescriptor(TruncatedNetwork(network, LAYER_NAME, ImageNetNormalization(std=CAFFE_INPUT_STD)))


class NetworkInNetwork(nn.Sequential):
    """The layers up to conv3, under their Caffe names, which are the keys of the user's file."""

    def __init__(self) -> None:
        super().__init__()
        self._add_convolution("conv1", nn.Conv2d(3, 96, 11, stride=4))
        self._add_convolution("cccp1", nn.Conv2d(96, 96, 1))
        self._add_convolution("cccp2", nn.Conv2d(96, 96, 1))
        self.add_module("pool1", nn.MaxPool2d(3, stride=2, ceil_mode=True))
        self._add_convolution("conv2", nn.Conv2d(96, 256, 5, padding=2))
        self._add_convolution("cccp3", nn.Conv2d(256, 256, 1))
        self._add_convolution("cccp4", nn.Conv2d(256, 256, 1))
        self.add_module("pool2", nn.MaxPool2d(3, stride=2, ceil_mode=True))
        self._add_convolution("conv3", nn.Conv2d(256, 384, 3, padding=1))

    def forward(self, rgb: Tensor) -> Tensor:
        """Return the activations [B, 384, h, w] for `rgb` [B, 3, H, W], which is reordered to Caffe's BGR."""
        return super().forward(rgb.flip(1))

    def _add_convolution(self, name: str, convolution: nn.Conv2d) -> None:
        self.add_module(name, convolution)
        self.add_module(f"{name}_relu", nn.ReLU())
