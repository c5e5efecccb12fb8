"""Injects the faults of images, between the renderer and the client."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

import cv2
import numpy as np

from carla_capture.townsim.faults.image_defects import (
    TAG_CHANNEL,
    blacken_leaves,
    compute_traffic_mask,
    cull_revealed_objects,
    mislabel_vehicle_interiors,
)
from carla_capture.townsim.faults.proxy_faults import ProxyOverrides
from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType
from carla_capture.townsim.protocol import SensorReading
from carla_capture.townsim.render.image_passes import DEPTH_IMAGE, RGB_IMAGE, TAG_IMAGE
from dynafill.recording.labels import LegacyTag, Tag, convert_tags_to_classes

LATE_DELAY_S = 0.5
FRAME_NUMBER_ERROR = 2
RENDER_DELAY_S = 0.05
REPLAY_FRAME_COUNT = 10

SWAY_WIDTH_FRACTION = 0.01  # by which vegetation shifts
CLOUD_GRID_SHAPE = (4, 4)
CLOUD_NOISE_STD = 40  # this and the next two are in 8-bit levels
PIXEL_NOISE_MEAN = 4
PIXEL_NOISE_STD = 3

OLD_RELEASE_VERSION = "0.9.13"
# The number of each `Tag` in that release. It lacks only types of vehicle and riders, whose classes are its tags too.
_CLASS_IDS = convert_tags_to_classes(np.arange(len(Tag)))
OLD_RELEASE_TAGS = np.array([LegacyTag.__members__.get(tag.name, _CLASS_IDS[tag]) for tag in Tag], np.uint8)


class CameraFaultInjector:
    """Injects the image faults of `schedule` during one episode."""

    def __init__(self, schedule: FaultSchedule) -> None:
        self._is_triggered = schedule.is_triggered
        self._rng = np.random.default_rng(0)
        self._previous_readings: dict[int, SensorReading] = {}  # by actor id
        self._replay_buffers: dict[tuple[int, int], deque[np.ndarray]] = defaultdict(deque)  # by image shape
        self._previous_traffic_masks: dict[tuple[int, ...], np.ndarray] = {}  # by image shape
        self.proxy_overrides = ProxyOverrides()  # of the current tick

    def render_with_faults(
        self, render_view: Callable[[ProxyOverrides], np.ndarray], image_shape: tuple[int, int]
    ) -> np.ndarray:
        """Return a copy of the images [3, H, W, 4] of `render_view(overrides)`, whose H and W are `image_shape`."""
        if self._is_triggered(FaultType.SLOW_RENDERING):
            time.sleep(RENDER_DELAY_S)
        is_replaying = self._is_triggered(FaultType.REPLAY)
        replay_buffer = self._replay_buffers[image_shape]
        if is_replaying and len(replay_buffer) == REPLAY_FRAME_COUNT:
            replay_buffer.rotate(-1)
            return replay_buffer[-1]

        images = render_view(ProxyOverrides()).copy()  # the renderer reuses its buffer
        if any(self.proxy_overrides):
            image_indices = [DEPTH_IMAGE, TAG_IMAGE]
            images[image_indices] = render_view(self.proxy_overrides)[image_indices]
        self._add_defects(images)
        if self._is_triggered(FaultType.SWAY):
            images = self._add_sway(images)
        if self._is_triggered(FaultType.OLD_RELEASE):
            images[TAG_IMAGE, ..., TAG_CHANNEL] = OLD_RELEASE_TAGS[images[TAG_IMAGE, ..., TAG_CHANNEL]]
        if is_replaying:
            replay_buffer.append(images)
        return images

    def _add_defects(self, images: np.ndarray) -> None:
        """Apply the triggered faults of `image_defects` to `images` [3, H, W, 4], in place."""
        if self._is_triggered(FaultType.LATE_SCENERY):
            is_traffic = compute_traffic_mask(images)  # [H, W]
            cull_revealed_objects(images, self._previous_traffic_masks.get(is_traffic.shape, is_traffic))
            self._previous_traffic_masks[is_traffic.shape] = is_traffic
        if self._is_triggered(FaultType.FLICKERING_LEAVES):
            blacken_leaves(images, self._rng)
        if self._is_triggered(FaultType.MISLABELED_PART):
            mislabel_vehicle_interiors(images)

    def _add_sway(self, images: np.ndarray) -> np.ndarray:
        """Shift the vegetation sideways in all `images` [3, H, W, 4], and add clouds and noise to the color image."""
        tags = images[TAG_IMAGE, ..., TAG_CHANNEL]  # [H, W]
        height, width = tags.shape
        shift = self._rng.choice([-1, 1]) * max(1, round(SWAY_WIDTH_FRACTION * width))
        is_vegetation = tags == Tag.VEGETATION
        is_shifted = is_vegetation | np.roll(is_vegetation, shift, axis=1)
        result = np.where(is_shifted[..., None], np.roll(images, shift, axis=2), images)

        clouds = cv2.resize(self._rng.normal(0, CLOUD_NOISE_STD, CLOUD_GRID_SHAPE), (width, height))
        clouds[tags != Tag.SKY] = 0
        noise = clouds + self._rng.normal(PIXEL_NOISE_MEAN, PIXEL_NOISE_STD, tags.shape)
        result[RGB_IMAGE] = (result[RGB_IMAGE] + noise[..., None]).clip(0, 255)
        return result

    def send_with_faults(
        self, send_reading: Callable[[SensorReading], None], reading: SensorReading, camera_name: str
    ) -> None:
        """Pass `reading` to `send_reading`, subject to the faults of `camera_name`."""
        is_first_image = reading.actor_id not in self._previous_readings
        reading = self._corrupt_reading(reading, camera_name)
        if is_first_image and self._is_triggered(FaultType.LOST_FIRST_IMAGE):
            return
        if self._is_triggered(FaultType.LATE_IMAGE, camera_name):
            threading.Timer(LATE_DELAY_S, send_reading, [reading]).start()
        elif not self._is_triggered(FaultType.DROPPED_IMAGE, camera_name):
            if self._is_triggered(FaultType.REPEATED_IMAGE, camera_name):
                send_reading(reading)
            send_reading(reading)

    def _corrupt_reading(self, reading: SensorReading, camera_name: str) -> SensorReading:
        previous = self._previous_readings.get(reading.actor_id, reading)
        self._previous_readings[reading.actor_id] = reading
        if self._is_triggered(FaultType.STALE_PIXELS, camera_name):
            reading = reading._replace(data=previous.data)
        if self._is_triggered(FaultType.STALE_HEADER, camera_name):
            reading = previous._replace(data=reading.data)
        if self._is_triggered(FaultType.FUTURE_FRAME_NUMBER, camera_name):
            reading = reading._replace(frame=reading.frame + FRAME_NUMBER_ERROR)
        if self._is_triggered(FaultType.STALE_POSE, camera_name):
            reading = reading._replace(pose=previous.pose)
        if self._is_triggered(FaultType.WHITE_IMAGE, camera_name):
            reading = reading._replace(data=np.full_like(reading.data, 255))
        if self._is_triggered(FaultType.BLACK_IMAGE, camera_name):
            reading = reading._replace(data=np.zeros_like(reading.data))
        return reading
