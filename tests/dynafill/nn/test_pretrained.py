import os
import pickle
from functools import partial

import pytest
import safetensors.torch
import torch

from dynafill.common.errors import DynaFillError
from dynafill.nn.pretrained import PretrainedWeights, WeightsUnavailableError

save_legacy = partial(torch.save, _use_new_zipfile_serialization=False)


class DirectoryCreator:
    """Creates a directory when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def missing_url(tmp_path, monkeypatch):
    """A URL that cannot be downloaded. The weights directory and the download cache are in `tmp_path`."""
    monkeypatch.setenv("DYNAFILL_WEIGHTS", str(tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    return (tmp_path / "missing").as_uri()


@pytest.mark.parametrize(
    ("filename", "save"),
    [("a.safetensors", safetensors.torch.save_file), ("a.pth", torch.save), ("a.pth", save_legacy)],
)
def test_weights_load_from_the_weights_directory(tmp_path, missing_url, filename, save):
    expected = torch.nn.Linear(2, 3)
    save(dict(expected.state_dict(prefix="features.")), tmp_path / filename)
    network = torch.nn.Linear(2, 3)
    PretrainedWeights(filename, missing_url).load_into(network, prefix="features.")
    torch.testing.assert_close(network.state_dict(), expected.state_dict())
    assert not network.weight.requires_grad


def test_failed_download_names_the_environment_variable(missing_url):
    with pytest.raises(WeightsUnavailableError, match="DYNAFILL_WEIGHTS"):
        PretrainedWeights("a.pth", missing_url).fetch_file()


def test_weights_with_missing_keys_are_rejected(tmp_path):
    torch.save({"weight": torch.zeros(3, 2)}, tmp_path / "a.pth")
    with pytest.raises(DynaFillError, match="damaged"):
        PretrainedWeights(str(tmp_path / "a.pth")).load_into(torch.nn.Linear(2, 3))


@pytest.mark.parametrize("save", [save_legacy, torch.save, pickle.dump])
def test_weights_file_cannot_run_code(tmp_path, missing_url, save):
    marker_path = tmp_path / "marker"
    with (tmp_path / "a.pth").open("wb") as file:
        save({"weight": DirectoryCreator(marker_path)}, file)
    with pytest.raises(DynaFillError, match="damaged"):
        PretrainedWeights("a.pth", missing_url).load_into(torch.nn.Identity())
    assert not marker_path.exists()
