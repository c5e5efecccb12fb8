"""One of CARLA's sensors, with the queue of its readings."""

import queue
import time
from collections.abc import Mapping

import carla
import numpy as np

from carla_capture.client.conversions import convert_pose_to_transform, convert_transform_to_pose
from carla_capture.errors import CaptureError


class Sensor:
    """A sensor of `blueprint_id` in `world`, at `pose` [6] relative to `parent`, or to the world if that is None.

    Any of `attributes` that the server's blueprint lacks is left out. A LiDAR's scans are called images here too.
    """

    def __init__(
        self,
        world: carla.World,
        blueprint_id: str,
        pose: np.ndarray,
        parent: carla.Actor | None,
        attributes: Mapping[str, object],
    ) -> None:
        try:
            blueprint = world.get_blueprint_library().find(blueprint_id)
        except IndexError:
            raise CaptureError(f"the servers have no {blueprint_id}: remove it from `sensors`") from None
        for name, value in attributes.items():
            if blueprint.has_attribute(name):
                blueprint.set_attribute(name, str(value))
        self.actor = world.spawn_actor(blueprint, convert_pose_to_transform(pose), attach_to=parent)
        self._images: queue.SimpleQueue[carla.SensorData] = queue.SimpleQueue()
        self._is_listening = False

    def get_pose(self, snapshot: carla.WorldSnapshot) -> np.ndarray:
        """Return the sensor's pose [6] in the world of `snapshot`."""
        return convert_transform_to_pose(snapshot.find(self.actor.id).get_transform())

    def set_listening(self, is_listening: bool) -> None:
        """Subscribe to the sensor's images if `is_listening`, and unsubscribe otherwise."""
        if is_listening == self._is_listening:
            return
        if is_listening:
            self.actor.listen(self._images.put)  # a callback that called the client could deadlock
        else:
            self.actor.stop()
        self._is_listening = is_listening

    def discard_images(self) -> None:
        """Discard the images that have arrived."""
        while not self._images.empty():
            self._images.get()

    def wait_for_image(self, tick_id: int, deadline: float) -> carla.SensorData | None:
        """Return the first image that is stamped `tick_id` or later, or None at `deadline` on the monotonic clock."""
        while True:
            try:
                image = self._images.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                return None
            if image.frame >= tick_id:
                return image

    def destroy_actor(self) -> None:
        """Unsubscribe, and remove the sensor from the world."""
        self.set_listening(False)
        self.actor.destroy()
