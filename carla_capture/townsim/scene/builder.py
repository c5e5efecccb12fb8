"""Assembly of a town's static scene: roads first, then lots and street furniture along the curbs, then the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from carla_capture.townsim.scene.bridges import create_piers
from carla_capture.townsim.scene.buildings import create_building
from carla_capture.townsim.scene.curbs import Curb, find_curbs
from carla_capture.townsim.scene.houses import create_house, create_lot_boundary
from carla_capture.townsim.scene.landscape import create_landscape
from carla_capture.townsim.scene.mesh import UP, concatenate_meshes, transform_mesh
from carla_capture.townsim.scene.occupancy_grid import OccupancyGrid
from carla_capture.townsim.scene.parking import ParkedCar, place_parked_cars
from carla_capture.townsim.scene.plants import Plant, find_plants
from carla_capture.townsim.scene.props import create_road_sign, create_small_prop, create_street_lamp
from carla_capture.townsim.scene.road_markings import create_road_markings
from carla_capture.townsim.scene.road_surface import CURB_HEIGHT_M, RoadSurface
from carla_capture.townsim.scene.roads import create_paving
from carla_capture.townsim.scene.sampling import sample_item
from carla_capture.townsim.scene.terrain import Terrain
from carla_capture.townsim.scene.texture_drawing import generate_tiling_noise
from carla_capture.townsim.scene.textures import generate_textures
from carla_capture.townsim.scene.vegetation import create_tree
from town_graphs.lanes import RoadMap
from town_graphs.opendrive.lane_types import LaneType
from town_graphs.polylines import compute_arc_lengths_m

TOWN_MARGIN_M = 70.0  # The town extends this far beyond its streets.
TREE_MODEL_COUNT = 12
AUTUMN_PROBABILITIES = (0.0, 0.1, 0.4)

# The density is a periodic noise field. It is positive downtown, where it raises the number of floors.
DENSITY_CELL_SIZE_M = 25
DENSITY_GRID_SIZE = 32
DENSITY_MEAN_RANGE = (-0.2, 0.7)
LOT_DENSITY_JITTER = 0.35
MIN_FLOOR_COUNT = 2

LANE_CLEARANCE_M = 1  # Both sides together.
SIDEWALK_STRIP_WIDTH_M = 2.0
SIDEWALK_STRIP_INSET_M = 1.5  # From the back of the sidewalk to the center of the strip that is kept free of lots.

LOT_WIDTH_RANGE_M = (9, 19)
LOT_DEPTH_RANGE_M = (9, 14)
MIN_LOT_WIDTH_M = 7
LOT_PROBE_DEPTHS_M = (0, 10)
MAX_LOT_RELIEF_M = 1.0  # Foundations hide this much difference between a lot and the terrain.
LOT_FLOORS_PER_DENSITY_RANGE = (0.5, 3)
SHOP_PROBABILITY = 0.6
HOUSE_PROBABILITY = 0.7
GARDEN_TREE_COUNT = 3
GARDEN_SIDE_MARGIN_M = 1
GARDEN_FRONT_MARGIN_M = 2
MIN_GARDEN_DEPRESSION_M = 0.2

# Curb points are about 1 m apart.
FIRST_FURNITURE_INDEX_RANGE = (7, 10)
FURNITURE_SPACING_POINTS = 7
FURNITURE_END_MARGIN_POINTS = 6
SLOTS_PER_LAMP = 4
FURNITURE_SETBACK_M = 0.45
TREE_EXTRA_SETBACK_M = 0.4
MIN_FURNISHED_SIDEWALK_WIDTH_M = 1.5
TREE_LINED_PROBABILITY = 0.5
ROAD_SIGN_PROBABILITY = 0.25
SMALL_PROP_PROBABILITY = 0.4

AREA_PER_INFILL_SITE_M2 = 350
MAX_INFILL_SITE_COUNT = 1500
INFILL_SIZE_RANGE_M = (12, 22)
INFILL_FLOORS_PER_DENSITY_RANGE = (1, 5)
TREE_PLOT_SIZE_M = 6


@dataclass(frozen=True)
class Scene:
    """The parts of a town that do not move."""

    mesh: np.ndarray  # [triangle] of `mesh.TRIANGLE_DTYPE`
    textures: np.ndarray  # [texture, size, size, 4]
    parked_cars: list[ParkedCar]

    @cached_property
    def plants(self) -> list[Plant]:
        """The trees and hedges in `mesh`."""
        return find_plants(self.mesh)


def build_scene(road_map: RoadMap, road_surface: RoadSurface, rng: Generator) -> Scene:
    """Return the scene that `rng` determines around `road_map`, whose driving lanes `road_surface` indexes."""
    textures = generate_textures(rng)
    builder = SceneBuilder(road_map, road_surface, rng)
    builder.add_roads()
    parked_cars = []
    for curb in sorted(builder.curbs, key=lambda curb: -len(curb.points)):  # The longest streets get their lots first.
        builder.add_lots(curb)
        if not curb.is_in_junction:
            builder.add_street_furniture(curb)
            parked_cars += place_parked_cars(curb, rng)
    builder.add_infill()
    builder.add_landscape()
    return Scene(concatenate_meshes(builder.meshes), textures, parked_cars)


class SceneBuilder:
    """Collects the meshes of a town in `meshes`, and tracks the land that they occupy. See `build_scene`."""

    def __init__(self, road_map: RoadMap, road_surface: RoadSurface, rng: Generator) -> None:
        self.meshes: list[np.ndarray] = []
        self._road_map = road_map
        self._road_surface = road_surface
        self._rng = rng
        self._min_corner = road_surface.points[:, :2].min(axis=0) - TOWN_MARGIN_M
        self._max_corner = road_surface.points[:, :2].max(axis=0) + TOWN_MARGIN_M
        self._occupancy = OccupancyGrid(self._min_corner, self._max_corner)

        density_noise = generate_tiling_noise(rng, DENSITY_GRID_SIZE, smoothness=1.5)
        self._density = density_noise + rng.uniform(*DENSITY_MEAN_RANGE)
        autumn_probability = sample_item(rng, AUTUMN_PROBABILITIES)
        self._tree_models = [create_tree(rng, autumn_probability) for _ in range(TREE_MODEL_COUNT)]
        self._lamp_model = create_street_lamp(rng)

        self.curbs = find_curbs(road_map, road_surface, rng)
        curb_points = [curb.points for curb in self.curbs]
        sidewalk_points = [curb.sidewalk_back_points for curb in self.curbs]
        paved_points = np.concatenate([road_surface.points, *curb_points, *sidewalk_points])
        self._terrain = Terrain(paved_points, self._min_corner, self._max_corner)

    def add_roads(self) -> None:
        """Add the roadways, sidewalks, markings and bridges, and occupy their land."""
        self.meshes += create_paving(self._road_map, self.curbs, self._terrain, self._rng)
        self.meshes += create_road_markings(self._road_map, self._rng)
        for lane in self._road_map.get_lanes(LaneType.DRIVING):
            self._occupancy.occupy_polyline(lane.points, lane.width_m.max() + LANE_CLEARANCE_M)
        for curb in self.curbs:
            strip_offsets_m = curb.sidewalk_width_m[:, None] - SIDEWALK_STRIP_INSET_M
            strip_points = curb.points + curb.outward_vectors * strip_offsets_m
            self._occupancy.occupy_polyline(strip_points, SIDEWALK_STRIP_WIDTH_M)
            sidewalk_center_points = (curb.points + curb.sidewalk_back_points) / 2
            self.meshes += create_piers(sidewalk_center_points, self._terrain, self._road_surface)

    def add_lots(self, curb: Curb) -> None:
        """Add buildings and gardens behind the sidewalk of `curb`, where the land is free and level."""
        frontage = curb.sidewalk_back_points + CURB_HEIGHT_M * UP  # [n, 3]
        arc_lengths_m = compute_arc_lengths_m(frontage)
        probe_lines = [frontage + curb.outward_vectors * depth_m for depth_m in LOT_PROBE_DEPTHS_M]
        clearances_m = np.array([self._terrain.get_clearances_m(line) for line in probe_lines])  # [probe, n]
        last_index = len(frontage) - 1
        start_index = 0
        while start_index < last_index:
            end_arc_length_m = arc_lengths_m[start_index] + self._rng.uniform(*LOT_WIDTH_RANGE_M)
            end_index = min(int(np.searchsorted(arc_lengths_m, end_arc_length_m)), last_index)
            depth_m = self._rng.uniform(*LOT_DEPTH_RANGE_M)
            origin = frontage[start_index]
            dx, dy, _ = frontage[end_index] - origin
            width_m = float(np.hypot(dx, dy))
            yaw_rad = float(np.arctan2(dy, dx))
            lot_slice = slice(start_index, end_index + 1)
            # A lot is level at the height of its origin.
            lot_clearances_m = clearances_m[:, lot_slice] + origin[2] - frontage[lot_slice, 2]
            is_buildable = width_m >= MIN_LOT_WIDTH_M and np.abs(lot_clearances_m).max() <= MAX_LOT_RELIEF_M
            if is_buildable and self._occupancy.try_occupy_lot(origin, yaw_rad, width_m, depth_m):
                lot = self._create_lot(origin, width_m, depth_m, lot_clearances_m.max())
                self.meshes.append(transform_mesh(lot, origin, yaw_rad))
                start_index = end_index
            else:
                start_index += 1

    def add_street_furniture(self, curb: Curb) -> None:
        """Add lamps, trees, signs and small props at regular intervals on the sidewalk of `curb`."""
        rng = self._rng
        is_tree_lined = rng.random() < TREE_LINED_PROBABILITY
        first_index = int(rng.integers(*FIRST_FURNITURE_INDEX_RANGE))
        point_indices = range(first_index, len(curb.points) - FURNITURE_END_MARGIN_POINTS, FURNITURE_SPACING_POINTS)
        for slot_index, point_index in enumerate(point_indices):
            outward = curb.outward_vectors[point_index]
            position = curb.points[point_index] + FURNITURE_SETBACK_M * outward + CURB_HEIGHT_M * UP
            yaw_rad = np.arctan2(-outward[0], outward[1])
            is_too_narrow = curb.sidewalk_width_m[point_index] < MIN_FURNISHED_SIDEWALK_WIDTH_M
            if is_too_narrow or self._terrain.is_under_bridge(position):
                continue
            if slot_index % SLOTS_PER_LAMP == 0:
                self.meshes.append(transform_mesh(self._lamp_model, position, yaw_rad))
            elif slot_index % 2 == 1 and is_tree_lined and not curb.has_parking[point_index]:
                self.meshes.append(self._place_tree(position + TREE_EXTRA_SETBACK_M * outward))
            elif rng.random() < ROAD_SIGN_PROBABILITY:
                self.meshes.append(transform_mesh(create_road_sign(rng), position, yaw_rad + np.pi))
            elif rng.random() < SMALL_PROP_PROBABILITY:
                self.meshes.append(transform_mesh(create_small_prop(rng), position, yaw_rad))

    def add_infill(self) -> None:
        """Add buildings downtown, and trees elsewhere, at random sites on the remaining land."""
        area_m2 = np.prod(self._max_corner - self._min_corner)
        site_count = min(int(area_m2 / AREA_PER_INFILL_SITE_M2), MAX_INFILL_SITE_COUNT)
        sites_xy = self._rng.uniform(self._min_corner, self._max_corner, (site_count, 2))
        for site in np.column_stack([sites_xy, self._terrain.get_heights_m(sites_xy)]):
            width_m, depth_m = self._rng.uniform(*INFILL_SIZE_RANGE_M, size=2)
            density = self._get_density(site)
            if density > 0:
                self._add_infill_building(site, width_m, depth_m, density)
            else:
                self._add_infill_tree(site)

    def add_landscape(self) -> None:
        """Add the terrain and the horizon."""
        self.meshes += create_landscape(self._terrain, self._min_corner, self._max_corner, self._rng)

    def _create_lot(self, origin: np.ndarray, width_m: float, depth_m: float, max_clearance_m: float) -> np.ndarray:
        rng = self._rng
        density = self._get_density(origin) + rng.normal(0, LOT_DENSITY_JITTER)
        if density > 0:
            floor_count = int(MIN_FLOOR_COUNT + density * rng.uniform(*LOT_FLOORS_PER_DENSITY_RANGE))
            has_shops = rng.random() < SHOP_PROBABILITY
            return create_building(rng, width_m, depth_m, floor_count, has_shops)
        if rng.random() < HOUSE_PROBABILITY:
            return create_house(rng, width_m, depth_m)
        return self._create_garden(width_m, depth_m, max_clearance_m)

    def _create_garden(self, width_m: float, depth_m: float, max_clearance_m: float) -> np.ndarray:
        min_position = (GARDEN_SIDE_MARGIN_M, GARDEN_FRONT_MARGIN_M, 0)
        max_position = (width_m - GARDEN_SIDE_MARGIN_M, depth_m, 0)
        tree_positions = self._rng.uniform(min_position, max_position, (GARDEN_TREE_COUNT, 3))
        tree_positions[:, 2] = -max(MIN_GARDEN_DEPRESSION_M, max_clearance_m)  # The trunks reach the terrain.
        boundary = create_lot_boundary(self._rng, width_m)
        trees = [self._place_tree(position) for position in tree_positions]
        return concatenate_meshes([boundary, *trees])

    def _add_infill_building(self, site: np.ndarray, width_m: float, depth_m: float, density: float) -> None:
        if not self._occupancy.try_occupy_lot(site, 0, width_m, depth_m):
            return
        floor_count = int(MIN_FLOOR_COUNT + density * self._rng.uniform(*INFILL_FLOORS_PER_DENSITY_RANGE))
        building = create_building(self._rng, width_m, depth_m, floor_count)
        corners_xy = site[:2] + np.array([(0, 0), (width_m, 0), (0, depth_m), (width_m, depth_m)])
        base_z_m = self._terrain.get_heights_m(corners_xy).min()
        self.meshes.append(transform_mesh(building, (*site[:2], base_z_m), yaw_rad=0))

    def _add_infill_tree(self, site: np.ndarray) -> None:
        plot_origin = site - (TREE_PLOT_SIZE_M / 2, TREE_PLOT_SIZE_M / 2, 0)
        if self._occupancy.try_occupy_lot(plot_origin, 0, TREE_PLOT_SIZE_M, TREE_PLOT_SIZE_M):
            self.meshes.append(self._place_tree(site))

    def _place_tree(self, position: np.ndarray) -> np.ndarray:
        tree = sample_item(self._rng, self._tree_models)
        yaw_rad = self._rng.uniform(0, 2 * np.pi)
        return transform_mesh(tree, position, yaw_rad)

    def _get_density(self, point: np.ndarray) -> float:
        cell_x, cell_y = (point[:2] // DENSITY_CELL_SIZE_M % DENSITY_GRID_SIZE).astype(int)
        return float(self._density[cell_x, cell_y])
