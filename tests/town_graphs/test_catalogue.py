import hashlib

import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.support.maps import get_sample_map_path
from town_graphs import TownError
from town_graphs.catalogue import SHIPPED_TOWN_PATHS, normalize_town_name, town_opendrive
from town_graphs.lanes import read_opendrive
from town_graphs.opendrive.lane_types import LaneType

# Recordings store these hashes, and resume only if they match.
OPENDRIVE_SHA256 = {
    "Town01": "bb25f5e70c4c1a63e5525fa2bb457c38d38c367e9d15881ea419f228e34eaa89",
    "Town02": "61161d843f16d065dc6a242c4eb80e448d82d6e62de180ad9919856ec129c48a",
    "random:3": "fd2a4582798a9ca0478ef5373540a37cf3e2a545338faf4c931febac59a3265f",
}


def read_street_points(xodr):
    lanes = read_opendrive(xodr).get_lanes(LaneType.DRIVING)
    return np.concatenate([lane.points for lane in lanes if not lane.is_in_junction])


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [("town01_opt", "Town01"), (" town10hd ", "Town10HD"), ("Random:07", "random:7"), ("my/map", "my-map")],
)
def test_normalize_town_name_returns_canonical_spelling(name, expected_name):
    assert normalize_town_name(name) == expected_name


@pytest.mark.parametrize("name", OPENDRIVE_SHA256)
def test_town_opendrive_text_is_stable(name):
    assert hashlib.sha256(town_opendrive(name).encode()).hexdigest() == OPENDRIVE_SHA256[name]


def test_town_opendrive_differs_between_seeds():
    assert len({town_opendrive(f"random:{seed}") for seed in range(25)}) == 25


def test_town_opendrive_rejects_unknown_town():
    with pytest.raises(TownError, match="unknown town 'Atlantis'"):
        town_opendrive("Atlantis")


@pytest.mark.parametrize("name", SHIPPED_TOWN_PATHS)
def test_shipped_town_matches_official_map(samples_directory, name):
    official_points = read_street_points(get_sample_map_path(samples_directory, name).read_text())
    generated_points = read_street_points(town_opendrive(name))
    assert np.percentile(KDTree(official_points).query(generated_points)[0], 95) < 1
    assert np.percentile(KDTree(generated_points).query(official_points)[0], 95) < 1
