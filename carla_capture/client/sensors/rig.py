"""The sensors on the ego vehicle, and the checks of each image against its tick."""

import json
import time
from typing import Any, NamedTuple

import carla
import numpy as np

from carla_capture.client.conversions import build_pose, convert_transform_to_pose
from carla_capture.client.sensors.camera import CameraSensor, CameraSpec, get_bgra_pixels
from carla_capture.client.sensors.color import COLOR_CAMERA
from carla_capture.client.sensors.depth import DEPTH_CAMERA
from carla_capture.client.sensors.ego_visibility import validate_ego_is_hidden
from carla_capture.client.sensors.instance_segmentation import INSTANCE_CAMERA
from carla_capture.client.sensors.lidar import (
    LIDAR_BLUEPRINT,
    build_lidar_attributes,
    decode_lidar_scan,
    get_lidar_mount_pose,
)
from carla_capture.client.sensors.semantic_segmentation import SEMANTIC_CAMERA
from carla_capture.client.sensors.sensor import Sensor
from carla_capture.config import TICK_INTERVAL_S, TICKS_PER_FRAME, CaptureConfig, OptionalSensor
from carla_capture.errors import WorkerError
from carla_capture.reasons import RejectionReason
from dynafill.recording.labels import Release
from dynafill.recording.poses import compute_pose_difference
from dynafill.recording.schema import WorldView

# The cameras that are always recorded. All sensors share one position and field of view.
SENSORS = {
    DEPTH_CAMERA.name: DEPTH_CAMERA,
    SEMANTIC_CAMERA.name: SEMANTIC_CAMERA,
    COLOR_CAMERA.name: COLOR_CAMERA,
}
ALL_CAMERAS = {**SENSORS, INSTANCE_CAMERA.name: INSTANCE_CAMERA}

MAX_MISSED_TICKS = 3  # consecutive ticks with a missing image, after which the server counts as failed
STAMP_TOLERANCE_M = 0.002  # both are well above the rounding of float32
STAMP_TOLERANCE_DEG = 0.01
QUICK_COMPARISON_BYTES = 1024
MIN_VISIBLE_MOTION_M = 0.02  # every color and depth image changes when the camera moves this far


class RawSensorData(NamedTuple):
    """The undecoded images of one tick."""

    images: dict[str, Any]  # a `carla.Image` by its key in `ALL_CAMERAS`, and any scan by `LIDAR_BLUEPRINT`
    camera_pose: np.ndarray  # [6]
    release: Release
    config: CaptureConfig

    def decode_images(self, ego_pose: np.ndarray) -> WorldView:
        """Return the decoded images, with the camera's pose and `ego_pose` [6]."""
        decoded_images: dict[str, np.ndarray] = {}
        for name, image in self.images.items():
            if name == LIDAR_BLUEPRINT:
                decoded_images |= decode_lidar_scan(image, self.config)
            else:
                decoded_images |= ALL_CAMERAS[name].decode(get_bgra_pixels(image), self.release)
        return WorldView(**decoded_images, pose=self.camera_pose, ego_pose=ego_pose)


class SensorRig:
    """The sensors that `config` describes, mounted on `ego` in `world`. `release` is the server's.

    `has_traffic` is true in the dynamic world.
    """

    def __init__(
        self, world: carla.World, ego: carla.Actor, config: CaptureConfig, release: Release, *, has_traffic: bool
    ) -> None:
        self._world = world
        self._ego = ego
        self._config = config
        self._renders_on_demand = config.simulator_profile.renders_on_demand
        self._sensor_tick_s = TICK_INTERVAL_S * TICKS_PER_FRAME if self._renders_on_demand else 0
        self._mount_pose = np.array(config.mount_m + config.mount_deg)  # [6]
        self._must_validate_mount = not has_traffic  # traffic may overlap the ego's box
        self._shutter_speed: float | None = None
        self._missed_tick_count = 0
        self.latest_data = RawSensorData({}, build_pose(), release, config)
        self.color_attributes_json = "{}"
        # A camera with a shutter is spawned by the first `begin_frame`, which knows the speed.
        self._sensors: dict[str, Sensor] = {
            name: self._spawn_camera(spec) for name, spec in SENSORS.items() if not spec.has_shutter
        }
        if has_traffic and OptionalSensor.INSTANCES in config.sensors:
            self._sensors[INSTANCE_CAMERA.name] = self._spawn_camera(INSTANCE_CAMERA)
        if OptionalSensor.LIDAR in config.sensors:
            attributes = {**build_lidar_attributes(config), "sensor_tick": self._sensor_tick_s}
            self._sensors[LIDAR_BLUEPRINT] = Sensor(
                world, LIDAR_BLUEPRINT, get_lidar_mount_pose(config), ego, attributes
            )

    def begin_frame(self, shutter_speed: float, is_recorded: bool) -> None:
        """Prepare the cameras for a frame at `shutter_speed`. Unless it `is_recorded`, they pause if they can."""
        if shutter_speed != self._shutter_speed:
            self._set_shutter_speed(shutter_speed)
        for sensor in self._sensors.values():
            sensor.set_listening(is_recorded or not self._renders_on_demand)
            sensor.discard_images()

    def receive_images(self, snapshot: carla.WorldSnapshot) -> RejectionReason | None:
        """Wait for the images of the tick `snapshot`, and keep them in `latest_data`. Return why they are unusable."""
        images = self._wait_for_images(snapshot.frame)
        if len(images) < len(self._sensors):
            self._missed_tick_count += 1
            if self._missed_tick_count >= MAX_MISSED_TICKS:
                raise WorkerError("its cameras stopped sending images")
            return RejectionReason.MISSING_IMAGE
        self._missed_tick_count = 0

        # The pose comes from the snapshot, because some releases stamp an image with the pose of another tick.
        camera_pose = self.get_camera_pose(snapshot)
        previous_data = self.latest_data
        self.latest_data = previous_data._replace(images=images, camera_pose=camera_pose)
        if not all(_has_matching_stamp(image, snapshot, self._sensors[name]) for name, image in images.items()):
            return RejectionReason.WRONG_STAMP
        if _has_stale_image(self.latest_data, previous_data):
            return RejectionReason.STALE_IMAGE
        if self._must_validate_mount:
            self._must_validate_mount = False
            validate_ego_is_hidden(self.latest_data.decode_images(build_pose()), self._ego.bounding_box, self._config)
        return None

    def get_camera_pose(self, snapshot: carla.WorldSnapshot) -> np.ndarray:
        """Return the pose [6] of the cameras in `snapshot`."""
        return self._sensors[DEPTH_CAMERA.name].get_pose(snapshot)

    def destroy_sensors(self) -> None:
        """Remove all sensors from the world."""
        for sensor in self._sensors.values():
            sensor.destroy_actor()

    def _spawn_camera(self, spec: CameraSpec, **extra_attributes: object) -> CameraSensor:
        attributes = {
            **extra_attributes,
            "image_size_x": self._config.resolution.width,
            "image_size_y": self._config.resolution.height,
            "fov": self._config.fov_deg,
            "sensor_tick": self._sensor_tick_s,
        }
        return CameraSensor(self._world, spec, self._mount_pose, self._ego, attributes)

    def _set_shutter_speed(self, shutter_speed: float) -> None:
        """Replace the cameras that have a shutter, because attributes are fixed when a camera is spawned."""
        for name, spec in SENSORS.items():
            if not spec.has_shutter:
                continue
            if name in self._sensors:
                self._sensors.pop(name).destroy_actor()
            self._sensors[name] = self._spawn_camera(spec, shutter_speed=shutter_speed)
        self._shutter_speed = shutter_speed
        self.color_attributes_json = json.dumps(self._sensors[COLOR_CAMERA.name].actor.attributes, sort_keys=True)

    def _wait_for_images(self, tick_id: int) -> dict[str, carla.SensorData]:
        """Return the images of `tick_id` that arrive in time, by sensor name."""
        deadline = time.monotonic() + self._config.timeout_s / MAX_MISSED_TICKS
        images = {name: sensor.wait_for_image(tick_id, deadline) for name, sensor in self._sensors.items()}
        return {name: image for name, image in images.items() if image is not None}


def _has_matching_stamp(image: carla.SensorData, snapshot: carla.WorldSnapshot, sensor: Sensor) -> bool:
    time_error_s = abs(image.timestamp - snapshot.timestamp.elapsed_seconds)
    if image.frame != snapshot.frame or time_error_s > TICK_INTERVAL_S / 2:
        return False
    stamped_pose = convert_transform_to_pose(image.transform)
    position_error_m, angle_error_deg = compute_pose_difference(stamped_pose, sensor.get_pose(snapshot))
    return position_error_m < STAMP_TOLERANCE_M and angle_error_deg < STAMP_TOLERANCE_DEG


def _has_stale_image(current: RawSensorData, previous: RawSensorData) -> bool:
    distance_m = compute_pose_difference(current.camera_pose, previous.camera_pose).distance_m
    return distance_m > MIN_VISIBLE_MOTION_M and any(
        _has_same_data(current.images[name], previous_image)
        for name, previous_image in previous.images.items()
        if name == LIDAR_BLUEPRINT or ALL_CAMERAS[name].changes_with_motion
    )


def _has_same_data(first: carla.Image | carla.LidarMeasurement, second: carla.Image | carla.LidarMeasurement) -> bool:
    first_bytes = np.frombuffer(first.raw_data, np.uint8)
    second_bytes = np.frombuffer(second.raw_data, np.uint8)
    # Comparing the ends is faster, and nearly always decides.
    has_same_end = np.array_equal(first_bytes[-QUICK_COMPARISON_BYTES:], second_bytes[-QUICK_COMPARISON_BYTES:])
    return len(first_bytes) > 0 and has_same_end and np.array_equal(first_bytes, second_bytes)
