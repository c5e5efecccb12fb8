"""Any layer of any pretrained model of timm."""

import timm

from dynafill.common.errors import DynaFillError
from dynafill.nn.pretrained import ImageNetNormalization, PretrainedWeights
from dynafill.tasks.localization.descriptors.pretrained_features import LayerDescriptor, TruncatedNetwork


def create_timm_descriptor(model_name: str, layer_name: str) -> LayerDescriptor:
    """Return the module `layer_name` of the model `model_name`, at that model's input size and normalization."""
    try:
        config = timm.get_pretrained_cfg(model_name)
    except RuntimeError:  # The architecture exists, but the tag after its dot does not.
        config = None
    if config is None or not config.hf_hub_id:
        raise DynaFillError(f"timm has no pretrained model {model_name!r}")
    _, _, repository_name = config.hf_hub_id.rpartition("/")
    weights = PretrainedWeights(f"{repository_name}.safetensors", config.hf_hub_id)
    with weights.open_tensors() as (_, tensors):
        network = timm.create_model(model_name, pretrained=True, pretrained_cfg_overlay={"state_dict": tensors})
    normalization = ImageNetNormalization(config.mean, config.std)
    return LayerDescriptor(TruncatedNetwork(network, layer_name, normalization), image_size=config.input_size[-1])
