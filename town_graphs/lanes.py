"""The lanes of an OpenDRIVE map as polylines, at the positions that CARLA computes for them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import networkx as nx
import numpy as np

from town_graphs import TownError
from town_graphs.opendrive.document import (
    convert_parse_errors,
    follows_reference_line,
    get_source_attribute,
    is_in_junction,
    list_lanes,
    list_sections,
    parse_document,
    remove_namespace,
)
from town_graphs.opendrive.lane_types import (
    AUTOPILOT_MIN_LANE_WIDTH_M,
    AUTOPILOT_NODE_STEP_M,
    LaneType,
    find_traffic_sides,
)
from town_graphs.opendrive.normalization import normalize_opendrive
from town_graphs.polylines import compute_arc_lengths_m

if TYPE_CHECKING:
    import carla

LANE_SAMPLE_STEP_M = 1.0
SECTION_INSET_M = 1e-3  # a sample exactly on the boundary of a lane section may fall in the next section
MIN_RING_POINT_COUNT = 11  # the ends of a shorter lane may be close without forming a ring

# CARLA would take hours to sample a larger map.
MAX_ROAD_LENGTH_KM = 5000
MAX_MAP_WIDTH_KM = 40
MAX_ORIGIN_DISTANCE_KM = 100  # at this distance, CARLA's 32-bit floats have steps of 8 mm


class LaneGroupId(NamedTuple):
    """Identifies the parallel lanes on one side of one lane section."""

    road: int
    section: int
    side: int  # the sign of the lanes' numbers: -1 or 1


class LaneId(NamedTuple):
    """Identifies a lane by OpenDRIVE's road id, the index of the lane section, and OpenDRIVE's signed lane number."""

    road: int
    section: int
    lane: int

    @property
    def group_id(self) -> LaneGroupId:
        """The group of parallel lanes that this lane belongs to."""
        return LaneGroupId(self.road, self.section, 1 if self.lane > 0 else -1)


@dataclass(frozen=True, eq=False)
class Lane:
    """One lane of one lane section, sampled in its direction of travel."""

    id: LaneId
    lane_type: str  # a `LaneType` or any other of OpenDRIVE's
    source_road_id: str  # as in the user's file; normalization may have renumbered `id.road`
    junction_id: int | None
    points: np.ndarray  # [N, 3] on the center line; all lanes of one section have the same N
    yaw_rad: np.ndarray  # [N]
    width_m: np.ndarray  # [N]

    @cached_property
    def length_m(self) -> float:
        """The length of the center line."""
        return float(compute_arc_lengths_m(self.points)[-1])

    @property
    def is_in_junction(self) -> bool:
        """Whether the lane is part of a junction."""
        return self.junction_id is not None

    @property
    def right_vectors(self) -> np.ndarray:
        """Unit vectors that point to the driver's right, [N, 3]."""
        return np.stack([-np.sin(self.yaw_rad), np.cos(self.yaw_rad), np.zeros_like(self.yaw_rad)], axis=1)


@dataclass(frozen=True, eq=False)
class RoadMap:
    """The lanes of a map, and the links between its driving lanes."""

    lanes: dict[LaneId, Lane]  # of every type
    driving_graph: nx.DiGraph  # nodes are the ids of driving lanes; edges lead to their successors, in CARLA's order
    autopilot_nodes: dict[LaneId, np.ndarray]  # each [N, 3]: what the autopilot steers by; a short lane may have none
    omitted_lengths_m: dict[str, float]  # by street name: the directions that cars may drive, but the autopilot cannot

    def get_successor_distance_m(self, lane_id: LaneId, successor_id: LaneId) -> float:
        """Return the distance from the start of `lane_id` to the start of `successor_id`.

        It differs from the lane's length where an inexact map leaves a gap or an overlap between the two.
        """
        lane = self.lanes[lane_id]
        dx, dy, _ = self.lanes[successor_id].points[0] - lane.points[-1]
        end_yaw_rad = lane.yaw_rad[-1]
        return max(0.0, lane.length_m + dx * np.cos(end_yaw_rad) + dy * np.sin(end_yaw_rad))

    def get_lanes(self, lane_type: str) -> list[Lane]:
        """Return the lanes of the OpenDRIVE type `lane_type`."""
        return [lane for lane in self.lanes.values() if lane.lane_type == lane_type]


def format_street_name(source_road_id: str, group_id: LaneGroupId) -> str:
    """Return `source_road_id`, + for the right-hand `group_id` or - for the left-hand one, and any nonzero section."""
    direction = "+" if group_id.side < 0 else "-"
    return f"{source_road_id}{direction}{group_id.section or ''}"


def read_opendrive(xodr: str, name: str = "the map", *, normalize: bool = True, driving_only: bool = False) -> RoadMap:
    """Parse the OpenDRIVE XML `xodr` with CARLA's client. A `TownError` refers to the map as `name`.

    Pass `normalize=False` for the map that a server has loaded, so that the result agrees with that server.
    `driving_only` omits sidewalks, shoulders and other such lanes, whose sampling takes most of the time.
    """
    import carla  # It is imported here because it is not available for every version of Python.

    if normalize:
        xodr = normalize_opendrive(xodr, name).xodr
    with convert_parse_errors(name):
        root = parse_document(xodr)
        remove_namespace(root)
        roads = root.findall("road")
        _validate_map_size(roads, name)
        carla_map = carla.Map("map", xodr)
        lanes = {lane.id: lane for road in roads for lane in _sample_road(carla_map, road, driving_only)}
        omitted_lengths_m = _find_omitted_lengths_m(roads, lanes)

    driving_lanes = {lane.id: lane for lane in lanes.values() if lane.lane_type == LaneType.DRIVING}
    if all(lane.is_in_junction for lane in driving_lanes.values()):
        raise TownError(f"{name} has no street with a driving lane over {AUTOPILOT_MIN_LANE_WIDTH_M:g} m wide")
    driving_graph = _build_driving_graph(carla_map, driving_lanes)
    return RoadMap(lanes, driving_graph, _find_autopilot_nodes(carla_map, list(driving_graph)), omitted_lengths_m)


def cook_autopilot_graph(xodr: str) -> bytes:
    """Return the Traffic Manager's node graph of the map `xodr`, in the format in which CARLA ships it."""
    import carla

    with TemporaryDirectory() as directory:
        graph_path = Path(directory, "graph.bin")
        carla.Map("map", xodr).cook_in_memory_map(str(graph_path))
        return graph_path.read_bytes()


def _validate_map_size(roads: list[ElementTree.Element], name: str) -> None:
    """Raise `TownError` if the map is too large. Each comparison is negated so that NaN fails it too."""
    geometries = [geometry for road in roads for geometry in road.iter("geometry")]
    for elements in (roads, geometries):
        length_km = sum(abs(float(element.attrib["length"])) for element in elements) / 1000
        if not length_km <= MAX_ROAD_LENGTH_KM:
            raise TownError(
                f"{name} must have at most {MAX_ROAD_LENGTH_KM:,} km of road, got {length_km:,.0f} km: "
                "check that its unit is the meter"
            )

    starts_m = np.array([[float(geometry.attrib[axis]) for axis in "xy"] for geometry in geometries])  # [N, 2]
    origin_distance_km = np.abs(starts_m).max() / 1000
    if not origin_distance_km <= MAX_ORIGIN_DISTANCE_KM:
        raise TownError(
            f"{name} must lie within {MAX_ORIGIN_DISTANCE_KM} km of its origin, got {origin_distance_km:,.1f} km: "
            "move the origin"
        )
    width_km = np.ptp(starts_m, axis=0).max() / 1000
    if not width_km <= MAX_MAP_WIDTH_KM:
        raise TownError(f"{name} must be at most {MAX_MAP_WIDTH_KM} km wide, got {width_km:,.1f} km: crop the map")


def _sample_road(carla_map: "carla.Map", road: ElementTree.Element, driving_only: bool) -> list[Lane]:
    """Return the lanes of `road`, except those for which CARLA has a missing or non-finite waypoint.

    With `driving_only`, lanes of other types are omitted too.
    """
    road_id = int(road.attrib["id"])
    junction_attribute = int(road.get("junction", -1))
    junction_id = None if junction_attribute < 0 else junction_attribute
    source_road_id = get_source_attribute(road, "id")

    lanes = []
    for section_index, (section, start_m, end_m) in enumerate(list_sections(road)):
        offsets_m = _get_sample_offsets_m(start_m, end_m).tolist()
        for element in list_lanes(section):
            if driving_only and element.get("type") != LaneType.DRIVING:
                continue
            lane_id = LaneId(road_id, section_index, int(element.attrib["id"]))
            lane_offsets_m = offsets_m if follows_reference_line(road, lane_id.lane) else offsets_m[::-1]
            waypoints = [carla_map.get_waypoint_xodr(road_id, lane_id.lane, offset_m) for offset_m in lane_offsets_m]
            if any(waypoint is None for waypoint in waypoints):
                continue
            transforms = [waypoint.transform for waypoint in waypoints]
            points = np.array([_get_position(transform) for transform in transforms])  # [N, 3]
            yaw_rad = np.radians([transform.rotation.yaw for transform in transforms])  # [N]
            width_m = np.array([waypoint.lane_width for waypoint in waypoints])  # [N]
            if all(np.isfinite(values).all() for values in (points, yaw_rad, width_m)):
                points = _remove_backtracking(points, yaw_rad)
                lane_type = element.attrib["type"]
                lanes.append(Lane(lane_id, lane_type, source_road_id, junction_id, points, yaw_rad, width_m))
    return lanes


def _find_omitted_lengths_m(roads: list[ElementTree.Element], lanes: dict[LaneId, Lane]) -> dict[str, float]:
    """Return the length of each direction of `roads` that cars may drive, but that has no driving lane in `lanes`."""
    driving_group_ids = {lane.id.group_id for lane in lanes.values() if lane.lane_type == LaneType.DRIVING}
    lengths_m = {}
    for road in roads:
        if is_in_junction(road):
            continue
        for section_index, (section, start_m, end_m) in enumerate(list_sections(road)):
            for side in sorted(find_traffic_sides(section, end_m - start_m)):
                group_id = LaneGroupId(int(road.attrib["id"]), section_index, side)
                if group_id not in driving_group_ids and end_m > start_m:
                    lengths_m[format_street_name(get_source_attribute(road, "id"), group_id)] = end_m - start_m
    return lengths_m


def _get_sample_offsets_m(start_m: float, end_m: float) -> np.ndarray:
    """Return the offsets along the reference line at which to sample the lane section from `start_m` to `end_m`."""
    length_m = end_m - start_m
    inset_m = min(SECTION_INSET_M, length_m / 3)
    return np.linspace(start_m + inset_m, end_m - inset_m, int(length_m / LANE_SAMPLE_STEP_M) + 2)


def _remove_backtracking(points: np.ndarray, yaw_rad: np.ndarray) -> np.ndarray:
    """Replace the `points` [N, 3] that move against `yaw_rad` [N] by interpolation.

    Where a map approximates a bend by straight segments, a lane on the inside steps backward at every corner.
    """
    dx, dy, _ = np.diff(points, axis=0).T
    forward_steps_m = dx * np.cos(yaw_rad[1:]) + dy * np.sin(yaw_rad[1:])
    progress_m = np.concatenate([[0.0], forward_steps_m.cumsum()])
    is_kept = (progress_m == np.maximum.accumulate(progress_m)) & (progress_m < progress_m[-1])
    is_kept[[0, -1]] = True
    indices = np.arange(len(points))
    return np.column_stack([np.interp(indices, indices[is_kept], values[is_kept]) for values in points.T])


def _build_driving_graph(carla_map: "carla.Map", driving_lanes: dict[LaneId, Lane]) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(sorted(driving_lanes))
    for waypoint, next_waypoint in carla_map.get_topology():
        lane_id = _get_lane_id(waypoint)
        successor_id = _get_lane_id(next_waypoint)
        if lane_id not in driving_lanes or successor_id not in driving_lanes:
            continue
        # CARLA reports both a dead end and a ring made of one road as a link from the lane to itself.
        if lane_id != successor_id or _is_ring(driving_lanes[lane_id]):
            graph.add_edge(lane_id, successor_id)
    return graph


def _is_ring(lane: Lane) -> bool:
    end_distance_m = float(np.linalg.norm(lane.points[0] - lane.points[-1]))
    return len(lane.points) >= MIN_RING_POINT_COUNT and end_distance_m < LANE_SAMPLE_STEP_M


def _find_autopilot_nodes(carla_map: "carla.Map", lane_ids: list[LaneId]) -> dict[LaneId, np.ndarray]:
    positions = defaultdict(list)
    for waypoint in carla_map.generate_waypoints(AUTOPILOT_NODE_STEP_M):
        if waypoint.lane_width > AUTOPILOT_MIN_LANE_WIDTH_M:
            positions[_get_lane_id(waypoint)].append(_get_position(waypoint.transform))
    return {lane_id: np.reshape(positions[lane_id], (-1, 3)) for lane_id in lane_ids}


def _get_lane_id(waypoint: "carla.Waypoint") -> LaneId:
    return LaneId(waypoint.road_id, waypoint.section_id, waypoint.lane_id)


def _get_position(transform: "carla.Transform") -> tuple[float, float, float]:
    location = transform.location
    return location.x, location.y, location.z
