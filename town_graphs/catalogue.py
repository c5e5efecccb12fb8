"""The towns that need no map file: the shipped layouts, and `random:SEED`."""

import re
from pathlib import Path

import msgspec

from town_graphs import TownError
from town_graphs.generation.opendrive_writer import generate_opendrive
from town_graphs.generation.town_layout import TownLayout, generate_random_layout

SHIPPED_TOWN_PATHS = {path.stem: path for path in sorted(Path(__file__).with_name("towns").glob("*.yaml"))}

_RANDOM_TOWN_PATTERN = re.compile(r"random:(?P<seed>[0-9]{1,18})", re.IGNORECASE)
_CARLA_TOWN_PATTERN = re.compile(r"town(?P<number>[0-9]{2}(?:hd)?)(?:_opt)?", re.IGNORECASE)


def normalize_town_name(town: str) -> str:
    """Return the canonical spelling of `town`: `town01_opt` becomes `Town01`, and `Random:07` becomes `random:7`.

    Any other name is only made valid as the name of an HDF5 dataset.
    """
    name = town.strip().replace("/", "-").encode(errors="replace").decode()
    random_match = _RANDOM_TOWN_PATTERN.fullmatch(name)
    if random_match:
        return f"random:{int(random_match['seed'])}"
    carla_match = _CARLA_TOWN_PATTERN.fullmatch(name)
    if carla_match:
        return f"Town{carla_match['number'].upper()}"
    return name


def town_opendrive(town: str) -> str:
    """Return the OpenDRIVE XML of `town`, which is the name of a shipped town or `random:SEED`."""
    name = normalize_town_name(town)
    if name in SHIPPED_TOWN_PATHS:
        layout = msgspec.yaml.decode(SHIPPED_TOWN_PATHS[name].read_bytes(), type=TownLayout)
        return generate_opendrive(layout)
    random_match = _RANDOM_TOWN_PATTERN.fullmatch(name)
    if random_match:
        return generate_opendrive(generate_random_layout(int(random_match["seed"])))
    shipped_names = ", ".join(SHIPPED_TOWN_PATHS)
    raise TownError(f"unknown town {town!r}: choose {shipped_names} or random:SEED, or give a map with --map")
