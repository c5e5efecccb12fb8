"""The descriptors of Liu et al. They are tested with random weights, because the real ones need the internet."""

import os
import pickle
from functools import partial

import pytest
import safetensors.torch
import torch
import torchvision

from dynafill.common.errors import DynaFillError
from dynafill.nn.pretrained import ALEXNET, GOOGLENET, VGG_19
from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.registry import create_descriptor
from tests.support.localization import create_noise_image

save_legacy_file = partial(torch.save, _use_new_zipfile_serialization=False)  # GoogLeNet predates PyTorch 1.6.


@pytest.fixture(autouse=True)
def weights_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAFILL_WEIGHTS", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "model_options", "weights", "save_tensors", "expected_length"),
    [
        ("vgg19", {"init_weights": False}, VGG_19, safetensors.torch.save_file, 512 * 14**2),
        ("alexnet", {}, ALEXNET, torch.save, 256 * 13**2),
        ("googlenet", {"init_weights": False}, GOOGLENET, save_legacy_file, 480 * 14**2),
    ],
)
def test_descriptor_loads_weights_in_the_torchvision_layout(
    weights_directory, name, model_options, weights, save_tensors, expected_length
):
    network = torchvision.models.get_model(name, **model_options)
    tensors = {key: tensor for key, tensor in network.state_dict().items() if "classifier" not in key}
    save_tensors(tensors, weights_directory / weights.filename)

    vector = create_descriptor(name).describe_image(DescriptorInput(create_noise_image(60, 90))).vector

    assert vector.shape == (expected_length,)
    assert vector.min() == 0  # The layer follows a ReLU.
    assert vector.max() > 0


@pytest.mark.parametrize("save_object", [save_legacy_file, torch.save, pickle.dump])
def test_weights_file_cannot_execute_code(weights_directory, save_object):
    marker_path = weights_directory / "executed"

    class CreatesDirectoryWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    with (weights_directory / GOOGLENET.filename).open("wb") as file:
        save_object({"weight": CreatesDirectoryWhenUnpickled()}, file)

    with pytest.raises(DynaFillError, match="damaged"):
        create_descriptor("googlenet")
    assert not marker_path.exists()
