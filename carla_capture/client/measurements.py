"""Measurements of a server, made with free cameras in a world without traffic."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

import carla
import numpy as np

from carla_capture.client.client_pair import ClientPair, start_client_worker
from carla_capture.client.conversions import build_pose, convert_pose_to_transform
from carla_capture.client.sensors.camera import CameraSensor, CameraSpec, get_bgra_pixels
from carla_capture.client.sensors.color import COLOR_CAMERA
from carla_capture.client.sensors.depth import DEPTH_CAMERA
from carla_capture.client.sensors.rig import SENSORS
from carla_capture.client.sensors.semantic_segmentation import SEMANTIC_CAMERA, decode_tags, find_mask_holes
from carla_capture.client.silhouettes import (
    SILHOUETTE_FOV_DEG,
    SKY_CAMERA_OFFSET,
    VIEW_YAWS_DEG,
    add_enclosed_parts,
    compute_display_pose,
    compute_storage_pose,
    compute_unmasked_fraction,
)
from carla_capture.client.simulator import SimulatorClient
from carla_capture.client.walkers import disable_wheelchair
from carla_capture.client.worlds import EGO_BLUEPRINT
from carla_capture.config import LOAD_TIMEOUT_S, CaptureConfig
from carla_capture.errors import WorkerError
from carla_capture.servers.server_pair import ServerPair
from carla_capture.system.event_log import EventLog
from dynafill.recording.labels import VEHICLE, convert_tags_to_classes
from dynafill.recording.poses import compute_mounted_pose

CAMERA_OFFSET = build_pose(z_m=1.8)  # from a pose on the road
LAG_TEST_ROTATION = build_pose(pitch_deg=-60, yaw_deg=90)
SIDE_VIEW_ROTATION = build_pose(yaw_deg=90)  # of the vehicle whose windows are measured
SIDE_VIEW_CAMERA_OFFSET_M = np.array([-4, 0, 1.2])  # in the axes of that vehicle before its rotation
IMAGE_SIZE = 64
WINDOW_IMAGE_SIZE = 256
SILHOUETTE_IMAGE_SIZE = 128
SILHOUETTE_WEATHER = "ClearNoon"  # it has the fewest clouds, which move
SILHOUETTE_SHUTTER_SPEED = 1000

CANDIDATE_SHUTTER_SPEEDS = 125 * 2.0 ** np.arange(7)  # 1/s; three stops on either side of the likely one
AUTO_EXPOSURE_ATTRIBUTES = {
    "exposure_mode": "histogram",
    "exposure_speed_up": 20,  # stops per second
    "exposure_speed_down": 20,
}

WARMUP_TICKS = 4  # a camera's first images may never arrive
SETTLING_TICKS = 16  # for automatic exposure to adapt, and for a spawned vehicle to get its proxy meshes
TELEPORT_TICKS = 2  # occlusion culling lags by one
MAX_MISSING_IMAGES = 20
OPTIONAL_IMAGE_TIMEOUT_S = 1.0
REQUIRED_IMAGE_TIMEOUT_S = LOAD_TIMEOUT_S / 4


class MeasurementClient(SimulatorClient):
    """Measures exposure, and the camera defects that `doctor` reports. Call `load_map` first."""

    def measure_shutter_speed(self, weather: str, road_poses: np.ndarray) -> float:
        """Return the shutter speed in 1/s that matches automatic exposure in `weather`, above `road_poses` [N, 6]."""
        self.set_weather(weather)
        automatic_brightness = 0.0
        manual_brightness = np.zeros(len(CANDIDATE_SHUTTER_SPEEDS))
        with ExitStack() as cleanup:
            automatic_camera = self._spawn_camera(cleanup, COLOR_CAMERA, IMAGE_SIZE, **AUTO_EXPOSURE_ATTRIBUTES)
            manual_cameras = [
                self._spawn_camera(cleanup, COLOR_CAMERA, IMAGE_SIZE, shutter_speed=shutter_speed)
                for shutter_speed in CANDIDATE_SHUTTER_SPEEDS
            ]
            for road_pose in road_poses:
                pose = road_pose + CAMERA_OFFSET
                self._capture_images([automatic_camera], pose, SETTLING_TICKS)
                automatic_image, *manual_images = self._capture_images([automatic_camera, *manual_cameras], pose)
                automatic_brightness += _compute_brightness(automatic_image)
                manual_brightness += [_compute_brightness(image) for image in manual_images]
        # Brightness falls with the speed, and `interp` needs increasing samples.
        log2_speed = np.interp(-automatic_brightness, -manual_brightness, np.log2(CANDIDATE_SHUTTER_SPEEDS))
        return float(round(2**log2_speed))

    def measure_brightness(self, weather: str, shutter_speed: float, road_pose: np.ndarray) -> float:
        """Return the mean color value, 0 to 255, in `weather` at `shutter_speed`, above `road_pose` [6]."""
        self.set_weather(weather)
        with ExitStack() as cleanup:
            camera = self._spawn_camera(cleanup, COLOR_CAMERA, IMAGE_SIZE, shutter_speed=shutter_speed)
            (image,) = self._capture_images([camera], road_pose + CAMERA_OFFSET)
        return _compute_brightness(image)

    def count_missing_images(self) -> int:
        """Return the number of ticks before a new camera sends an image, up to `MAX_MISSING_IMAGES`."""
        with ExitStack() as cleanup:
            camera = self._spawn_camera(cleanup, COLOR_CAMERA, IMAGE_SIZE)
            camera.set_listening(True)
            for missing_count in range(MAX_MISSING_IMAGES):
                tick_id = self.world.tick()
                if camera.wait_for_image(tick_id, time.monotonic() + OPTIONAL_IMAGE_TIMEOUT_S):
                    return missing_count
        return MAX_MISSING_IMAGES

    def find_lagging_cameras(self, road_pose: np.ndarray) -> list[str]:
        """Return the sensors whose image, one tick after they rotate above `road_pose` [6], resembles the old one."""
        pose = road_pose + CAMERA_OFFSET
        rotated_pose = pose + LAG_TEST_ROTATION
        with ExitStack() as cleanup:
            cameras = [self._spawn_camera(cleanup, spec, IMAGE_SIZE) for spec in SENSORS.values()]
            old_images = self._capture_images(cameras, pose)
            immediate_images = self._capture_images(cameras, rotated_pose, tick_count=1)
            settled_images = self._capture_images(cameras, rotated_pose)
        lagging_names = []
        for name, old, immediate, settled in zip(SENSORS, old_images, immediate_images, settled_images):
            if _compute_mean_difference(immediate, old) < _compute_mean_difference(immediate, settled):
                lagging_names.append(name)
        return lagging_names

    def measure_window_fraction(self, road_pose: np.ndarray) -> float:
        """Return the fraction of the side view of a car at `road_pose` [6] that is seen through its windows."""
        self.hide_parked_vehicles()
        vehicle_transform = convert_pose_to_transform(road_pose + SIDE_VIEW_ROTATION)
        camera_pose = compute_mounted_pose(road_pose, SIDE_VIEW_CAMERA_OFFSET_M)
        with ExitStack() as cleanup:
            # Across its lane, the car may touch a pole or a railing. That would fail a spawn, but not a teleport.
            vehicle = self._spawn_floating_actor(cleanup, EGO_BLUEPRINT, road_pose + SKY_CAMERA_OFFSET)
            self.apply_commands(carla.command.ApplyTransform(vehicle.id, vehicle_transform))
            cameras = [self._spawn_camera(cleanup, spec, WINDOW_IMAGE_SIZE) for spec in (SEMANTIC_CAMERA, DEPTH_CAMERA)]
            semantic_bgra, depth_bgra = self._capture_images(cameras, camera_pose, SETTLING_TICKS)
        is_labeled = convert_tags_to_classes(decode_tags(semantic_bgra), self.release) == VEHICLE
        is_vehicle = add_enclosed_parts(is_labeled, depth_bgra)
        silhouette = is_vehicle | find_mask_holes(is_vehicle)
        return float(1 - is_vehicle.sum() / max(1, silhouette.sum()))

    def list_blueprint_ids(self, id_pattern: str) -> list[str]:
        """Return the sorted ids of the blueprints that match the wildcard `id_pattern`."""
        return sorted(blueprint.id for blueprint in self.world.get_blueprint_library().filter(id_pattern))

    def measure_unmasked_fractions(self, blueprint_ids: Sequence[str], road_pose: np.ndarray) -> dict[str, float]:
        """Return the fraction of each of `blueprint_ids` that its mask misses, in the sky above `road_pose` [6]."""
        self.set_weather(SILHOUETTE_WEATHER)
        camera_pose = road_pose + SKY_CAMERA_OFFSET
        attributes = {"fov": SILHOUETTE_FOV_DEG, "shutter_speed": SILHOUETTE_SHUTTER_SPEED}
        with ExitStack() as cleanup:
            actors = [
                self._spawn_floating_actor(cleanup, blueprint_id, compute_storage_pose(camera_pose, index))
                for index, blueprint_id in enumerate(blueprint_ids)
            ]
            cameras = [
                self._spawn_camera(cleanup, spec, SILHOUETTE_IMAGE_SIZE, **attributes)
                for spec in (COLOR_CAMERA, DEPTH_CAMERA, SEMANTIC_CAMERA)
            ]
            self._capture_images(cameras, camera_pose)  # with the next ticks, until the actors have their proxy meshes
            return {actor.type_id: self._measure_unmasked_fraction(actor, cameras, camera_pose) for actor in actors}

    def _measure_unmasked_fraction(
        self, actor: carla.Actor, cameras: list[CameraSensor], camera_pose: np.ndarray
    ) -> float:
        sky_bgra, *_ = self._capture_images(cameras, camera_pose, TELEPORT_TICKS)
        storage_transform = actor.get_transform()
        fractions = []
        for yaw_deg in VIEW_YAWS_DEG:
            transform = convert_pose_to_transform(compute_display_pose(camera_pose, actor.bounding_box, yaw_deg))
            self.apply_commands(carla.command.ApplyTransform(actor.id, transform))
            images = self._capture_images(cameras, camera_pose, TELEPORT_TICKS)
            fractions.append(compute_unmasked_fraction(images, sky_bgra, self.release))
        self.apply_commands(carla.command.ApplyTransform(actor.id, storage_transform))
        return float(np.max(fractions))  # NaN if any view's is

    def _spawn_floating_actor(self, cleanup: ExitStack, blueprint_id: str, pose: np.ndarray) -> carla.Actor:
        blueprint = self.world.get_blueprint_library().find(blueprint_id)
        disable_wheelchair(blueprint)
        actor = self.world.spawn_actor(blueprint, convert_pose_to_transform(pose))
        cleanup.callback(actor.destroy)
        self.apply_commands(carla.command.SetSimulatePhysics(actor.id, False))
        return actor

    def _spawn_camera(self, cleanup: ExitStack, spec: CameraSpec, size: int, **attributes: object) -> CameraSensor:
        attributes = {"image_size_x": size, "image_size_y": size, **attributes}
        camera = CameraSensor(self.world, spec, CAMERA_OFFSET, parent=None, attributes=attributes)
        cleanup.callback(camera.destroy_actor)
        return camera

    def _capture_images(
        self, cameras: list[CameraSensor], pose: np.ndarray, tick_count: int = WARMUP_TICKS
    ) -> list[np.ndarray]:
        """Move `cameras` to `pose`, run `tick_count` ticks, and return their images [H, W, BGRA] of the last one."""
        actors = [self.world.get_spectator(), *(camera.actor for camera in cameras)]
        transform = convert_pose_to_transform(pose)
        self.apply_commands(*(carla.command.ApplyTransform(actor.id, transform) for actor in actors))
        for camera in cameras:
            camera.set_listening(True)
        for _ in range(tick_count - 1):
            self._tick_and_receive(cameras, OPTIONAL_IMAGE_TIMEOUT_S)
        images = self._tick_and_receive(cameras, REQUIRED_IMAGE_TIMEOUT_S)
        if len(images) < len(cameras):
            raise WorkerError("its cameras send no images")
        return [get_bgra_pixels(image).copy() for image in images]

    def _tick_and_receive(self, cameras: list[CameraSensor], timeout_s: float) -> list[carla.Image]:
        """Run one tick, and return the images of `cameras` that arrive within `timeout_s`."""
        tick_id = self.world.tick()
        deadline = time.monotonic() + timeout_s
        images = [camera.wait_for_image(tick_id, deadline) for camera in cameras]
        return [image for image in images if image is not None]


def start_measurement_clients(
    servers: ServerPair, event_log: EventLog, config: CaptureConfig
) -> ClientPair[MeasurementClient]:
    """Start a `MeasurementClient` for each of `servers`, with the settings `config`, logging to `event_log`."""
    first_worker = start_client_worker(MeasurementClient, servers, event_log, server_index=0)
    second_worker = start_client_worker(MeasurementClient, servers, event_log, server_index=1)
    return ClientPair(first_worker, second_worker, config)


def _compute_brightness(bgra: np.ndarray) -> float:
    return float(bgra[..., :3].mean())


def _compute_mean_difference(first_image: np.ndarray, second_image: np.ndarray) -> float:
    return float(np.abs(first_image.astype(int) - second_image).mean())
