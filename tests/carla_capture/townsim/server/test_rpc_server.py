"""Sends malformed messages to a server that the test starts. It must go on serving its other clients."""

import socket
import subprocess
from contextlib import suppress

import carla
import msgpack
import numpy as np
import pytest

from carla_capture.system.network import find_free_port
from tests.support.commands import start_process
from tests.support.townsim import connect_client, spawn_actor

INVALID_NUMBERS = [-1, 0, 3, 2**40, 2**64 - 1, 1e300, -1e38, float("nan"), float("inf")]
INVALID_VALUES = [None, True, *INVALID_NUMBERS, "", "0", "é" * 99, b"\xff", [], [[]], {"a": 1}]
TRANSFORM = [[3.0, 4.0, 0.5], [0.0, 90.0, 0.0]]
MESSAGE_COUNT = 440


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "server.log"


@pytest.fixture
def logged_server_port(log_path):
    """The port of a server whose output goes to `log_path`."""
    port = find_free_port(2)
    arguments = ("serve", "--port", port, "--town", "random:3")
    with log_path.open("w") as log_file, start_process("carla-capture", *arguments, stdout=log_file) as process:
        while "ready" not in log_path.read_text():
            assert process.poll() is None, log_path.read_text()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        yield port


def send_bytes(port, data):
    """Send `data` on a new connection, and return all that arrives until the server closes it."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection, suppress(ConnectionError):
        connection.sendall(data)
        with suppress(OSError):  # the server may have closed the connection already
            connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()
    return b""


def build_request(method_name, *arguments):
    return [0, 1, method_name, [[False], *arguments]]


def build_valid_requests(car, walker, light):
    control = [0.5, 0.0, 0.0, False, False, False, 1]
    description = [1, car.type_id, [["color", 5, "1,2,3"]]]
    control_command = [[2, [car.id, control]]]
    spawn_command = [[0, [description, TRANSFORM, [False], 0, "", []]]]
    return [
        build_request("set_weather_parameters", [5.0] * 14),
        build_request("set_episode_settings", [True, False, [True, 0.05], True, 0.01, 10, 0.0, True, 3e3, 2e3, True]),
        build_request("spawn_actor", description, TRANSFORM),
        build_request("set_actor_transform", car.id, TRANSFORM),
        build_request("set_actor_target_velocity", car.id, [1.0, 0.0, 0.0]),
        build_request("apply_control_to_vehicle", car.id, control),
        build_request("apply_control_to_walker", walker.id, [[1.0, 0.0, 0.0], 1.0, False]),
        build_request("set_traffic_light_state", light.id, 1),
        build_request("enable_environment_objects", [2**40], False),
        build_request("add_traffic_manager_running", ["127.0.0.1", 8000]),
        build_request("apply_batch", [control_command, spawn_command], False),
    ]


def corrupt_element(message, rng):
    """Return `message` with one element, at any depth, replaced or removed."""
    if not isinstance(message, list) or not message or rng.random() < 0.08:
        return INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
    index = len(message) - 1 if rng.random() < 0.5 else rng.integers(len(message))
    corrupted = list(message)
    if rng.random() < 0.05:
        del corrupted[index]
    else:
        corrupted[index] = corrupt_element(message[index], rng)
    return corrupted


def corrupt_bytes(data, rng):
    """Return `data` with two bytes replaced."""
    corrupted = bytearray(data)
    for index in rng.integers(len(data), size=2):
        corrupted[index] = rng.integers(256)
    return corrupted


@pytest.mark.slow
def test_malformed_message_closes_only_its_connection(logged_server_port, log_path):
    port = logged_server_port
    client = connect_client(port)
    world = client.get_world()
    spawn_points = world.get_map().get_spawn_points()
    car = spawn_actor(world, "vehicle.audi.a2", spawn_points[0])
    walker = spawn_actor(world, "walker.pedestrian.0001", spawn_points[1])
    mount = carla.Transform(carla.Location(z=2))
    camera = spawn_actor(world, "sensor.camera.rgb", mount, attach_to=car, image_size_x=16, image_size_y=16)
    images = []
    camera.listen(images.append)

    requests = build_valid_requests(car, walker, world.get_actors().filter("traffic.*")[0])
    for request in requests:
        _, _, error, _ = msgpack.unpackb(send_bytes(port, msgpack.packb(request)))
        assert error is None

    rng = np.random.default_rng(0)
    closed_count = 0
    for index in range(MESSAGE_COUNT):
        request = requests[index % len(requests)]
        if index % 5 == 0:
            data = corrupt_bytes(msgpack.packb(request), rng)
        else:
            data = msgpack.packb(corrupt_element(request, rng))
        if not send_bytes(port, data):
            closed_count += 1
        if index % 20 == 0:
            send_bytes(port + 1, rng.bytes(rng.integers(9)))
        assert send_bytes(port, msgpack.packb(build_request("tick_cue"))), (data, log_path.read_text()[-900:])
    world.tick()
    camera.stop()

    assert 200 < closed_count < 420
    assert len(images) > 200
    assert "Traceback" not in log_path.read_text()
