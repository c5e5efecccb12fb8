"""The rendered images, as a CARLA program receives them."""

import queue
from typing import NamedTuple

import carla
import numpy as np
import pytest

from carla_capture.client.sensors.camera import get_bgra_pixels
from carla_capture.client.sensors.depth import decode_depth
from dynafill.recording.labels import Tag
from tests.support.townsim import connect_client, get_lane_transform, run_ticks, spawn_actor

IMAGE_SIZE = 128
CENTER = (IMAGE_SIZE // 2, IMAGE_SIZE // 2)
IMAGE_TIMEOUT_S = 60


class CapturedImages(NamedTuple):
    rgb: np.ndarray  # [H, W, 3], signed so that images can be subtracted
    depth_m: np.ndarray  # [H, W]
    tags: np.ndarray  # [H, W]


def capture_images(world, transform):
    """Spawn the three cameras at `transform` for one tick."""
    queues_by_camera = {}
    for name in ("rgb", "depth", "semantic_segmentation"):
        blueprint_id = f"sensor.camera.{name}"
        camera = spawn_actor(world, blueprint_id, transform, image_size_x=IMAGE_SIZE, image_size_y=IMAGE_SIZE)
        queues_by_camera[camera] = queue.Queue()
        camera.listen(queues_by_camera[camera].put)
    frame = world.tick()

    bgra_images = []
    for camera, image_queue in queues_by_camera.items():
        image = image_queue.get(timeout=IMAGE_TIMEOUT_S)
        assert image.frame == frame
        bgra_images.append(get_bgra_pixels(image).copy())
        camera.stop()
        camera.destroy()
    color_bgra, depth_bgra, tag_bgra = bgra_images
    return CapturedImages(color_bgra[..., 2::-1].astype(int), decode_depth(depth_bgra), tag_bgra[..., 2])


def hide_parked_cars(world):
    object_ids = {item.id for item in world.get_environment_objects(carla.CityObjectLabel.Any)}
    world.enable_environment_objects(object_ids, False)


def measure_truck_effect(world, transform, precipitation_deposits=0):
    """Return the change in the brightness [H, W] of the road, seen from `transform`, when a truck appears at 10 m."""
    hide_parked_cars(world)
    world.set_weather(carla.WeatherParameters(sun_altitude_angle=60, precipitation_deposits=precipitation_deposits))
    images_before = capture_images(world, transform)
    spawn_actor(world, "vehicle.carlamotors.carlacola", get_lane_transform(world, 10))
    images = capture_images(world, transform)
    return np.where(images.tags == Tag.ROAD, (images.rgb - images_before.rgb).mean(axis=2), 0)


def measure_truck_reflection(world, precipitation_deposits):
    change = measure_truck_effect(world, get_lane_transform(world, 0, height_m=1.8), precipitation_deposits)
    return np.abs(change[92:102, 58:70]).mean()  # 3 to 4 m ahead


def test_walker_is_rendered_at_its_position(world):
    walker = spawn_actor(world, "walker.pedestrian.0001", get_lane_transform(world, 4, height_m=1))
    walker.apply_control(carla.WalkerControl(get_lane_transform(world, 0).get_forward_vector(), 1.5))
    run_ticks(world, 20)
    images = capture_images(world, get_lane_transform(world, 0, height_m=1.2))
    assert images.tags[CENTER] == Tag.PEDESTRIAN
    assert images.depth_m[CENTER] == pytest.approx(5.4, abs=0.2)


def test_road_depth_is_planar_and_exact(world):
    camera_height_m = 2.0
    focal_length_px = IMAGE_SIZE / 2
    images = capture_images(world, get_lane_transform(world, 0, camera_height_m))
    rows, columns = np.nonzero(images.tags == Tag.ROAD)
    drops_m = images.depth_m[rows, columns] * (rows + 0.5 - IMAGE_SIZE / 2) / focal_length_px
    height_errors_m = np.abs(camera_height_m - drops_m)
    assert len(rows) > 2000
    assert np.median(height_errors_m) < 0.0002
    assert height_errors_m.max() < 0.01


def test_sky_has_maximum_depth(world):
    images = capture_images(world, get_lane_transform(world, 0, height_m=2.0))
    assert set(images.depth_m[images.tags == Tag.SKY]) == {1000}


def test_image_is_independent_of_earlier_images(world):
    transform = get_lane_transform(world, 10, height_m=1.8)
    first_rgb = capture_images(world, transform).rgb
    for weather, distance_m in (("ClearSunset", 10), ("ClearNoon", 60), ("ClearNoon", 35), ("ClearNoon", 12)):
        world.set_weather(getattr(carla.WeatherParameters, weather))
        rgb = capture_images(world, get_lane_transform(world, distance_m, height_m=1.8)).rgb
        assert np.abs(rgb - first_rgb).mean() > 1
    assert np.array_equal(capture_images(world, transform).rgb, first_rgb)


def test_edges_are_antialiased(world):
    rgb, _, tags = capture_images(world, get_lane_transform(world, 0, height_m=1.8))
    is_sky_above_roof = (tags[:-1] == Tag.SKY) & (tags[1:] == Tag.BUILDING)
    difference_to_row_above = np.abs(rgb - np.roll(rgb, 1, axis=0))[:-1].sum(axis=2)
    assert np.mean(difference_to_row_above[is_sky_above_roof] > 12) > 0.15  # the roof partly covers these pixels


def test_hidden_parked_car_is_not_rendered(world):
    car = world.get_environment_objects(carla.CityObjectLabel.Car)[0]
    overhead = carla.Transform(car.transform.location + carla.Location(z=3.5), carla.Rotation(pitch=-90))
    assert capture_images(world, overhead).tags[CENTER] == Tag.CAR
    hide_parked_cars(world)
    assert Tag.CAR not in capture_images(world, overhead).tags


def test_vehicle_casts_shadow(world):
    change = measure_truck_effect(world, get_lane_transform(world, 8, height_m=9, pitch_deg=-90))
    assert (change < -20).sum() > 100


def test_wet_road_reflects_vehicle(world):
    assert measure_truck_reflection(world, precipitation_deposits=100) > 2


def test_dry_road_has_no_reflection(world):
    assert measure_truck_reflection(world, precipitation_deposits=0) == 0


@pytest.mark.slow
def test_scenery_depends_on_seed(world, start_townsim):
    other_client = connect_client(start_townsim("--seed", 1))
    other_world = other_client.get_world()
    assert other_world.get_map().to_opendrive() == world.get_map().to_opendrive()
    transform = get_lane_transform(world, 0, height_m=1.8)
    assert np.mean(capture_images(world, transform).tags != capture_images(other_world, transform).tags) > 0.1
