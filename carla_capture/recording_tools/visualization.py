"""Plots and previews of planned routes and of recordings."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from carla_capture.recording_tools.label_reading import read_validated_labels
from dynafill.common.formatting import format_coverage
from dynafill.common.parallel import map_in_parallel
from dynafill.image.visualization import colorize_depth
from dynafill.io.video_writer import open_video_writer
from dynafill.recording import Recording
from dynafill.recording.labels import CLASS_COLORS, compute_dynamic_mask
from dynafill.recording.schema import FRAME_INTERVAL_S, WORLDS, WorldView
from town_graphs.lanes import RoadMap, read_opendrive
from town_graphs.opendrive.lane_types import LaneType

if TYPE_CHECKING:  # The planner imports SciPy, which takes a fifth of the time of a preview.
    from town_graphs.routes import Route

FIGURE_DPI = 130
MAPS_PER_ROW = 3
CONTACT_SHEET_ROW_COUNT = 8
INSTANCE_COLOR_COUNT = 20
MAX_PLOTTED_COLOR_DIFFERENCE = 40  # levels
MAX_PLOTTED_DEPTH_DIFFERENCE_M = 1
PLOT_SOFTWARE = "carla-capture --plot"  # in the text chunk that follows the header of the PNG file
PLOT_HEADER_BYTES = 128


def is_plot_file(path: Path) -> bool:
    """Return whether `plot_plan` or `plot_difference` wrote the file at `path`."""
    with path.open("rb") as file:
        return f"tEXtSoftware\0{PLOT_SOFTWARE}".encode() in file.read(PLOT_HEADER_BYTES)


def plot_plan(road_map: RoadMap, routes: list["Route"], title: str, path: Path) -> None:
    """Draw `routes` on `road_map` under `title`, colored by the distance driven, as a PNG at `path`."""
    figure = Figure((8, 7), layout="constrained")
    axes = figure.add_subplot()
    _draw_streets(axes, road_map, title)

    route_segments = [np.stack([route.points[:-1, :2], route.points[1:, :2]], axis=1) for route in routes]
    segments = np.concatenate(route_segments)  # [N, start and end, x and y]
    segment_lengths_m = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    lines = LineCollection(list(segments), array=segment_lengths_m.cumsum(), cmap="turbo")
    axes.add_collection(lines)
    figure.colorbar(lines, label="distance driven (m)", shrink=0.7)

    start_points = np.array([route.points[0] for route in routes])
    axes.plot(start_points[:, 0], start_points[:, 1], "ko", label="start")
    axes.legend()
    _save_plot(figure, path)


def plot_coverage(recording: Recording, path: Path) -> None:
    """Draw the drives of `recording` on a map of each town, colored by weather, as a PNG at `path`."""
    # After sorting, the last entry of each town is its highest coverage.
    coverage_by_town = dict(sorted(zip(recording.column("town"), recording.column("coverage"))))
    row_count = math.ceil(len(coverage_by_town) / MAPS_PER_ROW)
    column_count = min(len(coverage_by_town), MAPS_PER_ROW)
    figure = Figure((9 * column_count, 7 * row_count), layout="compressed")

    for plot_number, (town, coverage) in enumerate(coverage_by_town.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, plot_number)
        if recording.has_map(town) and find_spec("carla"):  # Parsing OpenDRIVE requires CARLA's client.
            road_map = read_opendrive(recording.read_opendrive(town), driving_only=True)
            _draw_streets(axes, road_map, f"{town}: {format_coverage(coverage, decimal_count=1)} covered by one pass")
        else:
            axes.set_adjustable("datalim")
            _configure_map_axes(axes, f"The drives, without a map (town: {town})")
        _draw_drives(axes, recording, town)
    figure.savefig(path, format="png", dpi=FIGURE_DPI)


def plot_difference(dynamic: WorldView, static: WorldView, path: Path) -> None:
    """Draw the `dynamic` and `static` views, and their differences outside the traffic, as a PNG at `path`."""
    is_background = ~compute_dynamic_mask(dynamic.semantics)
    color_difference = cv2.absdiff(dynamic.rgb, static.rgb).mean(axis=2) * is_background
    depth_difference_m = np.abs(dynamic.depth - static.depth) * is_background
    panels = [
        ("first server, with parked cars", dynamic.rgb, None),
        ("second server", static.rgb, None),
        (f"color difference, to {MAX_PLOTTED_COLOR_DIFFERENCE} levels", color_difference, MAX_PLOTTED_COLOR_DIFFERENCE),
        (
            f"depth difference, to {MAX_PLOTTED_DEPTH_DIFFERENCE_M} m",
            depth_difference_m,
            MAX_PLOTTED_DEPTH_DIFFERENCE_M,
        ),
    ]
    figure = Figure((13, 3.6), layout="constrained")
    for axes, (title, image, max_value) in zip(figure.subplots(1, len(panels)), panels):
        axes.imshow(image, "magma", vmin=0, vmax=max_value)
        axes.set(title=title, xticks=[], yticks=[])
    _save_plot(figure, path)


def write_contact_sheet(recording: Recording, path: Path) -> None:
    """Write evenly spaced frames of `recording` to `path`.

    A row shows color, depth and labels in both worlds, and then the LiDAR and the instances if they are recorded.
    """
    palette = np.array(list(CLASS_COLORS.values()), np.uint8)
    relative_positions = (np.arange(CONTACT_SHEET_ROW_COUNT) + 0.5) / CONTACT_SHEET_ROW_COUNT
    frame_indices = np.unique((relative_positions * len(recording)).astype(int))
    rows = []
    for frame_index in frame_indices:
        panels = _read_both_worlds(recording, "rgb", frame_index)
        panels += [colorize_depth(depth_m) for depth_m in _read_both_worlds(recording, "depth", frame_index)]
        panels += [palette[read_validated_labels(recording, world, frame_index)] for world in WORLDS]
        if "lidar" in recording.sensors:
            lidar_depths_m = _read_both_worlds(recording, "lidar_depth", frame_index)
            panels += [colorize_depth(depth_m) * (depth_m > 0)[..., None] for depth_m in lidar_depths_m]
        if "instances" in recording.sensors:
            panels.append(_colorize_instances(recording.read("dynamic/instances", frame_index)))
        rows.append(np.hstack(panels))
    Image.fromarray(np.vstack(rows)).save(path)


def write_preview_video(recording: Recording, path: Path, max_frame_count: int) -> None:
    """Write the first `max_frame_count` frames of `recording` to a video at `path`, with the worlds side by side."""

    def read_video_frame(frame_index: int) -> np.ndarray:
        return np.hstack(_read_both_worlds(recording, "rgb", frame_index))

    height, width = recording.size
    frame_indices = range(min(len(recording), max_frame_count))
    with open_video_writer(path, 1 / FRAME_INTERVAL_S, len(WORLDS) * width, height) as write_frame:
        for image in map_in_parallel(read_video_frame, frame_indices, "Video"):
            write_frame(image)


def _colorize_instances(instances: np.ndarray) -> np.ndarray:
    """Return `instances` [H, W] as RGB, with a color that depends only on the ID, and black for 0."""
    palette = colormaps["tab20"](np.arange(INSTANCE_COLOR_COUNT), bytes=True)[:, :3]
    return palette[instances % INSTANCE_COLOR_COUNT] * (instances > 0)[..., None]


def _save_plot(figure: Figure, path: Path) -> None:
    figure.savefig(path, format="png", dpi=FIGURE_DPI, metadata={"Software": PLOT_SOFTWARE})


def _read_both_worlds(recording: Recording, image_type: str, frame_index: int) -> list[np.ndarray]:
    return [recording.read(f"{world}/{image_type}", frame_index) for world in WORLDS]


def _draw_streets(axes: Axes, road_map: RoadMap, title: str) -> None:
    center_lines = [lane.points[:, :2] for lane in road_map.get_lanes(LaneType.DRIVING)]
    axes.add_collection(LineCollection(center_lines, color="0.87", linewidth=5, zorder=0))
    axes.autoscale()
    _configure_map_axes(axes, title)


def _configure_map_axes(axes: Axes, title: str) -> None:
    axes.set_title(title, parse_math=False)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.invert_yaxis()  # CARLA's axes are left-handed.


def _draw_drives(axes: Axes, recording: Recording, town: str) -> None:
    """Draw the sequences of `recording` in `town`. A weather has the same color in every town."""
    weathers = recording.column("weather")
    color_map = colormaps["tab10"]
    colors = {weather: color_map(index % color_map.N) for index, weather in enumerate(sorted(set(weathers)))}
    ego_poses = recording["dynamic/ego_pose"][:]
    legend_lines = {}
    for frame_indices, sequence_town, weather in zip(recording.sequences, recording.column("town"), weathers):
        if sequence_town == town:
            poses = ego_poses[frame_indices.start : frame_indices.stop]
            lines = axes.plot(poses[:, 0], poses[:, 1], color=colors[weather], linewidth=1.5)
            legend_lines[weather] = lines[0]
    axes.legend(legend_lines.values(), legend_lines.keys(), loc="upper left", bbox_to_anchor=(1, 1))
