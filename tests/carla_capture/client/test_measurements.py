"""The measurements that precede a first capture."""

import pytest

from carla_capture.client.conversions import convert_transform_to_pose
from carla_capture.client.measurements import MeasurementClient
from carla_capture.client.versions import OPAQUE_GLASS_RELEASE
from carla_capture.pipeline.setup_checks import MAX_WINDOW_FRACTION
from carla_capture.system.network import LOOPBACK_HOST, ServerAddress
from tests.support.maps import SMALL_LAYOUT
from tests.support.townsim import CLIENT_TIMEOUT_S, get_lane_transform, spawn_actor
from town_graphs.generation.opendrive_writer import generate_opendrive


@pytest.mark.slow
def test_windows_are_measured_where_a_spawn_would_collide(start_townsim):
    client = MeasurementClient(ServerAddress(LOOPBACK_HOST, start_townsim()))
    opendrive_xml = generate_opendrive(SMALL_LAYOUT)
    client.load_map(None, opendrive_xml, OPAQUE_GLASS_RELEASE, has_vegetation=True, tick_timeout_s=CLIENT_TIMEOUT_S)
    road_transform = get_lane_transform(client.world, 10)
    spawn_actor(client.world, "vehicle.bh.crossbike", road_transform)
    assert client.measure_window_fraction(convert_transform_to_pose(road_transform)) < MAX_WINDOW_FRACTION
