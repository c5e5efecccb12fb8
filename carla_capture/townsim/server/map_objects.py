"""The parked vehicles and the plants of an episode, which CARLA calls environment objects, and their map layers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType
from carla_capture.townsim.scene.parking import ParkedCar
from carla_capture.townsim.scene.plants import randomize_plants, remove_plants
from carla_capture.townsim.scene.vehicle_specs import VEHICLE_COLORS, VEHICLE_SPECS
from carla_capture.townsim.simulation.world import World
from dynafill.recording.labels import Tag
from dynafill.recording.poses import POSITION, compute_mounted_pose

FOLIAGE_LAYER = 1 << 2  # carla.MapLayer.Foliage
PARKED_VEHICLES_LAYER = 1 << 4  # carla.MapLayer.ParkedVehicles
FIRST_OBJECT_ID = 1 << 40  # the id of the first parked vehicle, which is far above any actor's
FIRST_PLANT_ID = 1 << 41

INSTANCED_BLUEPRINT_ID = "vehicle.bh.crossbike"
INSTANCED_SPAWN_POINT_FRACTION = 0.65  # of the list of spawn points
INSTANCED_OFFSET_M = np.array([0.0, 2.6, -0.2])  # from that spawn point to the sidewalk


class MapObject(NamedTuple):
    """One result of `get_environment_objects`. CARLA's `name` starts with the owning actor, and has the mesh type."""

    id: int
    name: str
    tag: Tag
    center_pose: np.ndarray  # [6], of the bounding box
    half_extent_m: np.ndarray  # [3]


class MapObjects:
    """Lists, hides and unloads the objects of `world`. Only a map that `has_layers` can unload any.

    In such a map the plants are instanced meshes, which only their layer removes.
    """

    def __init__(self, world: World, has_layers: bool) -> None:
        self._world = world
        self._has_layers = has_layers
        self._complete_town = world.town  # including the plants that are removed
        self._removed_plant_indices: set[int] = set()
        self._unloaded_layer_mask = 0
        self._instanced_car_indices: set[int] = set()  # these are in no layer

    @property
    def ghost_car_indices(self) -> set[int]:
        """The parked vehicles that are hidden but stay in depth and labels, as CARLA 0.9.16's instanced meshes do."""
        return self._instanced_car_indices & self._world.hidden_parked_car_indices

    def inject_faults(self, faults: FaultSchedule) -> None:
        """Change the scene as the faults of this map load in `faults` require. Call it before any other method."""
        if faults.is_triggered(FaultType.RANDOM_TREES):
            scene = self._complete_town.scene
            mesh = randomize_plants(scene.mesh, scene.plants, np.random.default_rng())
            self._complete_town = self._complete_town.replace_scene(replace(scene, mesh=mesh))
        if faults.is_triggered(FaultType.INSTANCED_VEHICLE):
            scene = self._complete_town.scene
            spawn_poses = self._complete_town.spawn_poses
            spawn_pose = spawn_poses[int(INSTANCED_SPAWN_POINT_FRACTION * len(spawn_poses))]
            pose = compute_mounted_pose(spawn_pose, INSTANCED_OFFSET_M)
            parked_cars = [*scene.parked_cars, ParkedCar(INSTANCED_BLUEPRINT_ID, VEHICLE_COLORS[0], pose)]
            self._instanced_car_indices.add(len(scene.parked_cars))
            self._complete_town = self._complete_town.replace_scene(replace(scene, parked_cars=parked_cars))
        self._world.town = self._complete_town

    def list_objects(self) -> list[MapObject]:
        """Return the objects of the loaded layers, including the hidden ones."""
        return [*self._list_parked_cars(), *self._list_plants()]

    def set_enabled(self, object_ids: list[int], is_enabled: bool) -> None:
        """Show the objects `object_ids` if `is_enabled`, and hide them otherwise."""
        loaded_ids = {item.id for item in self.list_objects()}.intersection(object_ids)
        car_indices = {object_id - FIRST_OBJECT_ID for object_id in loaded_ids if object_id < FIRST_PLANT_ID}
        plant_indices = {object_id - FIRST_PLANT_ID for object_id in loaded_ids if object_id >= FIRST_PLANT_ID}
        update_indices = set.difference_update if is_enabled else set.update
        update_indices(self._world.hidden_parked_car_indices, car_indices)
        if plant_indices and not self._has_layers:
            update_indices(self._removed_plant_indices, plant_indices)
            self._update_plants()

    def unload_layers(self, layer_mask: int) -> None:
        """Remove the objects of the layers in `layer_mask`, if the map has layers."""
        if not self._has_layers:
            return
        self._unloaded_layer_mask |= layer_mask
        if layer_mask & PARKED_VEHICLES_LAYER:
            car_indices = set(range(len(self._complete_town.scene.parked_cars)))
            self._world.hidden_parked_car_indices |= car_indices - self._instanced_car_indices
        if layer_mask & FOLIAGE_LAYER:
            self._removed_plant_indices.update(range(len(self._complete_town.scene.plants)))
            self._update_plants()

    def _update_plants(self) -> None:
        scene = self._complete_town.scene
        mesh = remove_plants(scene.mesh, [scene.plants[index] for index in self._removed_plant_indices])
        self._world.town = self._complete_town.replace_scene(replace(scene, mesh=mesh))

    def _list_parked_cars(self) -> Iterator[MapObject]:
        for index, car in enumerate(self._complete_town.scene.parked_cars):
            is_instanced = index in self._instanced_car_indices
            if self._unloaded_layer_mask & PARKED_VEHICLES_LAYER and not is_instanced:
                continue
            spec = VEHICLE_SPECS[car.blueprint_id]
            half_extent_m = np.array([spec.length_m, spec.width_m, spec.height_m]) / 2
            center_pose = car.pose.copy()
            center_pose[POSITION] += (0, 0, half_extent_m[2])
            name = _format_name(f"Parked_{index}", is_instanced)
            yield MapObject(FIRST_OBJECT_ID + index, name, spec.tag, center_pose, half_extent_m)

    def _list_plants(self) -> Iterator[MapObject]:
        if self._unloaded_layer_mask & FOLIAGE_LAYER:
            return
        for index, plant in enumerate(self._complete_town.scene.plants):
            half_extent_m = (plant.max_corner_m - plant.min_corner_m) / 2
            center_pose = np.append(plant.min_corner_m + half_extent_m, np.zeros(3))
            name = _format_name(f"Plant_{index}", is_instanced=self._has_layers)
            yield MapObject(FIRST_PLANT_ID + index, name, Tag.VEGETATION, center_pose, half_extent_m)


def _format_name(owner_name: str, is_instanced: bool) -> str:
    return f"{owner_name}_Inst_0_0" if is_instanced else f"{owner_name}_SM_0"
