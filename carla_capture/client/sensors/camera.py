"""One of CARLA's cameras, and the description of a type of camera."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import carla
import numpy as np

from carla_capture.client.sensors.sensor import Sensor
from dynafill.recording.labels import Release


@dataclass(frozen=True)
class CameraSpec:
    """Everything that differs between the types of camera."""

    name: str  # its blueprint is `sensor.camera.<name>`
    # From the pixels [H, W, BGRA] and the server's release to images, keyed by their fields in `WorldView`. The images
    # must not share memory with the pixels.
    decode: Callable[[np.ndarray, Release], dict[str, np.ndarray]]
    attributes: Mapping[str, object] = field(default_factory=dict)  # of the blueprint
    has_shutter: bool = False  # it takes the weather's `shutter_speed`
    changes_with_motion: bool = False  # after the camera has moved, an identical image must be a stale one


def get_bgra_pixels(image: carla.Image) -> np.ndarray:
    """Return a uint8 view [H, W, BGRA] of `image`, which is valid only while `image` is alive."""
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4)


class CameraSensor(Sensor):
    """A camera of the type `spec` in `world`, at `pose` [6] relative to `parent`, or to the world if that is None.

    `attributes` override the spec's.
    """

    def __init__(
        self,
        world: carla.World,
        spec: CameraSpec,
        pose: np.ndarray,
        parent: carla.Actor | None,
        attributes: Mapping[str, object],
    ) -> None:
        super().__init__(world, f"sensor.camera.{spec.name}", pose, parent, {**spec.attributes, **attributes})
