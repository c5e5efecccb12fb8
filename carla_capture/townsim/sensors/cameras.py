"""The RGB, depth, semantic and instance segmentation cameras."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

import numpy as np

from carla_capture.townsim.errors import RpcRequestError
from carla_capture.townsim.faults.schedule import CAMERA_NAMES
from carla_capture.townsim.protocol import IMAGE_HEADER, AttributeType, SensorReading, define_attribute
from carla_capture.townsim.render.image_passes import RGB_IMAGE
from carla_capture.townsim.render.renderer import CameraSettings
from carla_capture.townsim.sensors.base import SENSOR_TICK_ATTRIBUTE, SensorContext, SimulatedSensor
from carla_capture.townsim.sensors.view_rendering import render_view
from carla_capture.townsim.simulation.world import Actor
from dynafill.recording.poses import convert_pose_to_matrix

TAG_PIXEL_MASK = 0xFFFF0000  # red and alpha; the semantic camera has no instance code in green and blue
MIN_IMAGE_SIDE = 2
MAX_IMAGE_SIDE = 4096
AUTO_EXPOSURE_MODE = "histogram"
AUTO_EXPOSURE_TARGET = 118  # the mean 8-bit level: middle gray
REFERENCE_EXPOSURE = {"shutter_speed": 1000.0, "iso": 100.0, "fstop": 1.4}  # manual exposure is correct at these values

CAMERA_ATTRIBUTES = [
    define_attribute("image_size_x", AttributeType.INT, 800),
    define_attribute("image_size_y", AttributeType.INT, 600),
    define_attribute("fov", AttributeType.FLOAT, 90),
    SENSOR_TICK_ATTRIBUTE,
]
RGB_CAMERA_ATTRIBUTES = [
    *CAMERA_ATTRIBUTES,
    *(define_attribute(name, AttributeType.FLOAT, value) for name, value in REFERENCE_EXPOSURE.items()),
    define_attribute("exposure_mode", AttributeType.STRING, "manual"),
]


class SimulatedCamera(SimulatedSensor):
    """A camera that sends the renderer's image at `image_index`, with only the bits `pixel_mask` of each pixel."""

    def __init__(self, actor: Actor, context: SensorContext, image_index: int, pixel_mask: int | None = None) -> None:
        super().__init__(actor, context)
        attributes = actor.description.attribute_values
        self.image_index = image_index
        self._pixel_mask = pixel_mask
        self.settings = _parse_camera_settings(attributes)
        self._exposure = _compute_manual_exposure(attributes)
        self._has_auto_exposure = attributes.get("exposure_mode") == AUTO_EXPOSURE_MODE

    @classmethod
    def read_sensors(cls, sensors: list[Self], frame: int) -> Iterator[SensorReading]:
        """Yield the image at `frame` of each of `sensors`. Cameras with one pose and settings share a rendering."""
        cameras_by_view = defaultdict(list)
        for camera in sensors:
            pose_key = tuple(camera.context.world.get_world_pose(camera.actor))
            cameras_by_view[pose_key, camera.settings].append(camera)

        for (pose_key, _), cameras in cameras_by_view.items():
            pose = np.array(pose_key)
            images = None
            # Each RGB camera renders with its own exposure. They come first, so that the others can reuse the result.
            for camera in sorted(cameras, key=lambda camera: camera.image_index):
                if images is None or camera.image_index == RGB_IMAGE:
                    images = camera._render_images(pose)
                if camera._has_auto_exposure:
                    camera._adapt_exposure(images[RGB_IMAGE])
                time_s = camera.context.world.time_s
                yield SensorReading(camera.actor.id, frame, time_s, pose, camera._select_image(images))

    def _select_image(self, images: np.ndarray) -> np.ndarray:
        """Return this camera's image [H, W, 4] among `images` [3, H, W, 4]."""
        image = images[self.image_index]
        return image if self._pixel_mask is None else (image.view("<u4") & self._pixel_mask).view(np.uint8)

    def _render_images(self, pose: np.ndarray) -> np.ndarray:
        """Return the RGB, depth and tag images [3, H, W, 4] at `pose` [6]."""
        render_images = partial(
            render_view, self.context.world, convert_pose_to_matrix(pose), self.settings, self._exposure
        )
        image_shape = (self.settings.height, self.settings.width)
        return self.context.camera_faults.render_with_faults(render_images, image_shape)

    def _adapt_exposure(self, bgra: np.ndarray) -> None:
        """Move the next image's mean to AUTO_EXPOSURE_TARGET, assuming a gamma of 2, by a factor of at most 4."""
        mean_level = max(bgra[..., :3].mean(), AUTO_EXPOSURE_TARGET / 2)
        self._exposure *= (AUTO_EXPOSURE_TARGET / mean_level) ** 2

    def pack_data_header(self) -> bytes:
        """Return the image's size and field of view."""
        return IMAGE_HEADER.pack(self.settings.width, self.settings.height, self.settings.fov_deg)

    def deliver_reading(self, reading: SensorReading, send_reading: Callable[[SensorReading], None]) -> None:
        """Pass `reading` to `send_reading`, subject to this camera's faults."""
        self.context.camera_faults.send_with_faults(send_reading, reading, CAMERA_NAMES[self.image_index])


def _parse_camera_settings(attributes: dict[str, str]) -> CameraSettings:
    settings = CameraSettings(
        int(attributes["image_size_x"]), int(attributes["image_size_y"]), float(attributes["fov"])
    )
    for name, side in {"image_size_x": settings.width, "image_size_y": settings.height}.items():
        if not MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE:
            raise RpcRequestError(f"{name} must be from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE}, got {side}")
    if not 0 < settings.fov_deg < 180:
        raise RpcRequestError(f"fov must be over 0 and under 180 degrees, got {settings.fov_deg:g}")
    return settings


def _compute_manual_exposure(attributes: dict[str, str]) -> float:
    """Return the exposure of the camera `attributes`, relative to REFERENCE_EXPOSURE."""
    ratios = {
        name: float(attributes.get(name, reference)) / reference for name, reference in REFERENCE_EXPOSURE.items()
    }
    return ratios["iso"] / (ratios["shutter_speed"] * ratios["fstop"] ** 2)
