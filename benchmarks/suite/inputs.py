"""Writes the inputs of bench.py that no command produces."""

from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
from PIL import Image

from dynafill.recording import Recording
from suite import files
from town_graphs.generation.opendrive_writer import generate_opendrive
from town_graphs.generation.town_layout import StreetLayout, TownLayout

BLOCK_LENGTH_M = 90
TRAINING_CONFIG = {
    "model": "fast",
    "batch_size": files.TRAINING_BATCH_SIZE,
    "crops": [files.TRAINING_CROP_SIZE],
    "validation_frames": 1,
}


def generate_grid_town(grid_size: int) -> str:
    """Return the OpenDRIVE XML of a square grid with `grid_size` streets in each direction."""
    grid = nx.grid_2d_graph(grid_size, grid_size)

    # Only two streets meet at a corner of the grid, so they become one street with a bend.
    bends = {}
    for x, y in product((0, grid_size - 1), repeat=2):
        ends = ((x, abs(y - 1)), (abs(x - 1), y))
        grid.remove_node((x, y))
        grid.add_edge(*ends)
        bends[frozenset(ends)] = ((BLOCK_LENGTH_M * x, BLOCK_LENGTH_M * y),)

    junction_ids = {node: index for index, node in enumerate(grid)}
    streets = []
    for start, end in grid.edges:
        corners = bends.get(frozenset((start, end)), ())
        streets.append(StreetLayout((junction_ids[start], junction_ids[end]), corners))
    layout = TownLayout(
        lane_width_m=3.5,
        shoulder_width_m=0.3,
        sidewalk_width_m=4,
        junction_radius_m=12,
        corner_radius_m=12,
        junctions={junction_ids[x, y]: (BLOCK_LENGTH_M * x, BLOCK_LENGTH_M * y) for x, y in grid},
        streets=tuple(streets),
    )
    return generate_opendrive(layout)


def write_sparse_depth_frames(directory: Path) -> None:
    """Write PNG files of colors and sparse depth for some frames of the recording in `directory`."""
    rgb_directory = directory / files.SPARSE_DEPTH_DIRECTORY / "rgb"
    depth_directory = directory / files.SPARSE_DEPTH_DIRECTORY / "depth"
    rgb_directory.mkdir(parents=True)
    depth_directory.mkdir()
    rng = np.random.default_rng(0)
    with Recording(directory / files.RECORDING_PATH) as recording:
        for index in range(0, len(recording), files.DEPTH_FRAME_STEP):
            rgb = recording.read("dynamic/rgb", index)
            sparse_depth_m = files.sample_sparse_depth(recording.read("dynamic/depth", index), rng)
            encoded_depth = (files.DEPTH_SCALE * sparse_depth_m).astype(np.uint16)
            Image.fromarray(rgb).save(rgb_directory / f"{index}.png")
            Image.fromarray(encoded_depth).save(depth_directory / f"{index}.png")
