"""Re-ranking with `dino`, through `Localizer`."""

import logging
import shutil

import h5py
import numpy as np
import pytest

from dynafill import Localizer
from dynafill.tasks.localization import place_search
from dynafill.tasks.localization.descriptors import dino
from dynafill.tasks.localization.descriptors.base import DescriptorInput
from dynafill.tasks.localization.descriptors.vlad import VladDescriptor
from dynafill.tasks.localization.index.frame_cache import FrameCache
from dynafill.tasks.localization.index.vector_index import load_or_build_vector_index
from tests.support.localization import require_dino_weights, write_image_directory

RELEASED_WEIGHTS_FINGERPRINT = "00d67c46744d443a"


@pytest.fixture(scope="module")
def images(paired_dataset):
    return {f"{index}.png": paired_dataset[index].target_rgb for index in (20, 180, 340)}


@pytest.fixture(scope="module")
def index_directory(images, tmp_path_factory):
    require_dino_weights()
    directory = tmp_path_factory.mktemp("dino")
    Localizer.build(write_image_directory(directory / "database", images), directory / "index")
    return directory / "index"


def test_only_the_first_matches_are_reranked(index_directory, images, monkeypatch):
    monkeypatch.setattr(place_search, "RERANKED_MATCH_COUNT", 2)
    shifted_rgb = np.roll(images["180.png"], 16, axis=1)
    matches = Localizer.load(index_directory).locate(shifted_rgb).matches
    global_matches = Localizer.load(index_directory, rerank=False).locate(shifted_rgb).matches
    assert matches[0].name == "180.png"
    assert matches[0].score > 2 * matches[1].score > 0
    assert matches[1].score != global_matches[1].score
    assert matches[2].score == pytest.approx(global_matches[2].score - 1)


def test_index_without_local_features_answers_as_it_did(index_directory, images, tmp_path, caplog):
    shutil.copy(index_directory / "none.frames.h5", tmp_path)
    released_descriptor = VladDescriptor(dino.DinoPatchExtractor(block_count=10, allow_int8=False), dino.VLAD_CONFIG)
    load_or_build_vector_index(FrameCache(tmp_path / "none.frames.h5"), "dino", released_descriptor)
    vector_path = tmp_path / "none.dino.h5"
    expected_contents = vector_path.read_bytes()
    with h5py.File(vector_path) as file:
        assert RELEASED_WEIGHTS_FINGERPRINT in file.attrs["card"]
        cosines = file["vectors"][:] @ released_descriptor.describe_image(DescriptorInput(images["20.png"])).vector

    with caplog.at_level(logging.INFO, "dynafill"):
        matches = Localizer.load(tmp_path).locate(images["20.png"]).matches
    assert dict(matches) == pytest.approx(dict(zip(images, cosines)), abs=1e-4)
    assert "not re-ranked" in caplog.text
    assert vector_path.read_bytes() == expected_contents
