"""The sensors that a client can spawn, by the name of their blueprint."""

from functools import partial

from carla_capture.townsim.render.image_passes import DEPTH_IMAGE, RGB_IMAGE, TAG_IMAGE
from carla_capture.townsim.sensors.base import SENSOR_TICK_ATTRIBUTE, SimulatedSensorSpec
from carla_capture.townsim.sensors.cameras import (
    CAMERA_ATTRIBUTES,
    RGB_CAMERA_ATTRIBUTES,
    TAG_PIXEL_MASK,
    SimulatedCamera,
)
from carla_capture.townsim.sensors.collision import SimulatedCollisionSensor
from carla_capture.townsim.sensors.lidar import LIDAR_ATTRIBUTES, SimulatedLidar

SENSORS = {
    "sensor.other.collision": SimulatedSensorSpec(
        wire_type=0,
        attributes=[SENSOR_TICK_ATTRIBUTE],
        create_sensor=SimulatedCollisionSensor,
    ),
    "sensor.camera.rgb": SimulatedSensorSpec(
        wire_type=13,
        attributes=RGB_CAMERA_ATTRIBUTES,
        create_sensor=partial(SimulatedCamera, image_index=RGB_IMAGE),
    ),
    "sensor.camera.depth": SimulatedSensorSpec(
        wire_type=1,
        attributes=CAMERA_ATTRIBUTES,
        create_sensor=partial(SimulatedCamera, image_index=DEPTH_IMAGE),
    ),
    "sensor.camera.semantic_segmentation": SimulatedSensorSpec(
        wire_type=14,
        attributes=CAMERA_ATTRIBUTES,
        create_sensor=partial(SimulatedCamera, image_index=TAG_IMAGE, pixel_mask=TAG_PIXEL_MASK),
    ),
    "sensor.camera.instance_segmentation": SimulatedSensorSpec(
        wire_type=15,
        attributes=CAMERA_ATTRIBUTES,
        create_sensor=partial(SimulatedCamera, image_index=TAG_IMAGE),
    ),
    "sensor.lidar.ray_cast": SimulatedSensorSpec(
        wire_type=11, attributes=LIDAR_ATTRIBUTES, create_sensor=SimulatedLidar
    ),
}
