"""Actors, traffic lights and errors, as a CARLA program sees them."""

import carla
import numpy as np
import pytest

from tests.support.commands import assert_command_fails
from tests.support.townsim import get_lane_transform, run_ticks, spawn_actor


@pytest.fixture
def accelerated_car(world):
    """A car after 2 s at half throttle, which is 2 m/s²."""
    car = spawn_actor(world, "vehicle.tesla.model3", get_lane_transform(world, 0, height_m=0.3))
    car.apply_control(carla.VehicleControl(throttle=0.5))
    run_ticks(world, 40)
    return car


@pytest.fixture
def red_light(world):
    world.tick()
    lights = world.get_actors().filter("traffic.*")
    return next(light for light in lights if light.get_state() == carla.TrafficLightState.Red)


@pytest.fixture
def waiting_car(world, red_light):
    transform = red_light.get_transform()
    waypoint = world.get_map().get_waypoint(transform.location + transform.get_forward_vector() * 9)
    return spawn_actor(world, "vehicle.audi.a2", waypoint.transform)


def test_car_accelerates_with_throttle(world, accelerated_car):
    assert accelerated_car.get_velocity().length() == pytest.approx(3.8, abs=0.1)  # 4 m/s, less drag
    assert accelerated_car.get_location().distance(get_lane_transform(world, 4).location) < 0.2


def test_car_steers_while_braking(world, accelerated_car):
    accelerated_car.apply_control(carla.VehicleControl(brake=1, steer=0.4))
    run_ticks(world, 20)
    turn_deg = accelerated_car.get_transform().rotation.yaw - get_lane_transform(world, 0).rotation.yaw
    assert accelerated_car.get_velocity().length() == 0
    assert turn_deg % 360 == pytest.approx(8, abs=4)  # to the right


def test_nan_control_counts_as_zero(world):
    car = spawn_actor(world, "vehicle.tesla.model3", get_lane_transform(world, 0))
    car.apply_control(carla.VehicleControl(throttle=1, steer=float("nan")))
    run_ticks(world, 20)
    assert car.get_location().distance(get_lane_transform(world, 2.1).location) < 0.1


def test_spawn_fails_at_occupied_position(world, accelerated_car):
    blueprint = world.get_blueprint_library().find("vehicle.audi.a2")
    assert world.try_spawn_actor(blueprint, accelerated_car.get_transform()) is None


def test_walker_follows_its_control(world):
    walker = spawn_actor(world, "walker.pedestrian.0001", get_lane_transform(world, 4, height_m=1))
    walker.apply_control(carla.WalkerControl(get_lane_transform(world, 0).get_forward_vector(), 1.5))
    run_ticks(world, 20)
    assert walker.get_location().distance_2d(get_lane_transform(world, 5.5).location) < 0.01


def test_attached_actor_composes_transforms_like_carla(world):
    parent_transform = carla.Transform(carla.Location(10, 20, 3), carla.Rotation(pitch=15, yaw=70, roll=-25))
    mount_transform = carla.Transform(carla.Location(2, 0.5, 1.8), carla.Rotation(pitch=-10, yaw=5, roll=3))
    car = spawn_actor(world, "vehicle.audi.a2", parent_transform)
    car.set_simulate_physics(False)
    camera = spawn_actor(world, "sensor.camera.rgb", mount_transform, attach_to=car)
    world.tick()
    expected_matrix = np.array(parent_transform.get_matrix()) @ mount_transform.get_matrix()
    assert np.array(camera.get_transform().get_matrix()) == pytest.approx(expected_matrix, abs=1e-4)


def test_invalid_camera_leaves_no_actor(world):
    with pytest.raises(RuntimeError, match="image_size_x must be from 2 to 4096, got 1"):
        spawn_actor(world, "sensor.camera.rgb", carla.Transform(), image_size_x=1)
    world.tick()
    assert len(world.get_actors().filter("sensor.*")) == 0


def test_frozen_light_stays_red(world, red_light, waiting_car):
    world.freeze_all_traffic_lights(True)
    run_ticks(world, 80)
    assert waiting_car.get_traffic_light().id == red_light.id
    assert waiting_car.get_traffic_light_state() == carla.TrafficLightState.Red


def test_unfrozen_light_turns_green_for_waiting_car(world, red_light, waiting_car):
    world.freeze_all_traffic_lights(True)
    world.freeze_all_traffic_lights(False)
    run_ticks(world, 80)
    group_states = [light.get_state() for light in red_light.get_group_traffic_lights()]
    assert waiting_car.get_traffic_light().id == red_light.id
    assert waiting_car.get_traffic_light_state() == carla.TrafficLightState.Green
    assert group_states.count(carla.TrafficLightState.Green) == 1


def test_load_world_reports_unknown_town(client):
    with pytest.raises(RuntimeError, match="unknown town"):
        client.load_world("Atlantis")


def test_serve_rejects_port_in_use(port):
    assert f"port {port} is in use" in assert_command_fails("carla-capture", "serve", "--port", port)
