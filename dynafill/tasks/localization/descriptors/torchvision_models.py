"""The layers of Liu, Cappelle and Ruichek (2020), each after its ReLU, with torchvision's ImageNet weights."""

from torchvision import models
from torchvision.models.vgg import cfgs, make_layers

from dynafill.nn.pretrained import ALEXNET, GOOGLENET, VGG_19
from dynafill.tasks.localization.descriptors.pretrained_features import LayerDescriptor, TruncatedNetwork

VGG_19_CONV5_1 = "29"
ALEXNET_CONV4 = "9"
GOOGLENET_POOL3 = "maxpool3"


def create_vgg19_descriptor() -> LayerDescriptor:
    """Return conv5_1 of VGG-19."""
    layers = make_layers(cfgs["E"])
    VGG_19.load_into(layers, "features.")
    return LayerDescriptor(TruncatedNetwork(layers, VGG_19_CONV5_1))


def create_alexnet_descriptor() -> LayerDescriptor:
    """Return conv4 of AlexNet."""
    layers = models.alexnet().features
    ALEXNET.load_into(layers, "features.")
    return LayerDescriptor(TruncatedNetwork(layers, ALEXNET_CONV4))


def create_googlenet_descriptor() -> LayerDescriptor:
    """Return pool3 of GoogLeNet."""
    network = models.googlenet(aux_logits=False, transform_input=True, init_weights=False)
    GOOGLENET.load_into(network)
    return LayerDescriptor(TruncatedNetwork(network, GOOGLENET_POOL3))
