"""One capture from servers with movable props and a precomputed Traffic Manager graph."""

import multiprocessing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import carla
import numpy as np
import pytest

from carla_capture.client.conversions import convert_vector_to_tuple
from carla_capture.config import CaptureConfig, SimulatorType
from carla_capture.planning.spawn_plan import create_spawn_plan
from tests.support.captures import capture_small_map, list_file_names
from tests.support.commands import build_server_options
from tests.support.maps import SMALL_LAYOUT, build_opendrive_xml, build_road_xml
from tests.support.townsim import connect_client
from tests.support.traffic import DRIVE_TIMEOUT_S, observe_replacement
from town_graphs.generation.opendrive_writer import generate_opendrive
from town_graphs.lanes import read_opendrive
from town_graphs.routes import plan_routes
from town_graphs.streets import street_graph

pytestmark = pytest.mark.slow

FAULT_OPTIONS = ("--fault", "props", "--fault", "cooked-graph")


class CaptureResult(NamedTuple):
    directory: Path
    stdout: str
    ports: list
    prop_positions_m: list  # on each server, afterwards


def write_truncated_graph(port, cache_directory):
    """Leave in `cache_directory` what a client leaves if it is killed while it downloads the small map's graph."""
    client = connect_client(port)
    client.generate_opendrive_world(generate_opendrive(SMALL_LAYOUT), carla.OpendriveGenerationParameters(), False)
    (graph_name,) = client.get_required_files("TM", False)
    graph_path = cache_directory / client.get_client_version() / graph_name
    graph_path.parent.mkdir(parents=True)
    graph_path.write_bytes((10**6).to_bytes(4, "little"))  # the number of nodes


@pytest.fixture(scope="module")
def capture(start_townsim, tmp_path_factory):
    directory = tmp_path_factory.mktemp("traffic")
    cache_directory = tmp_path_factory.mktemp("shared_cache")
    ports = [start_townsim(*FAULT_OPTIONS), start_townsim(*FAULT_OPTIONS)]
    write_truncated_graph(ports[0], cache_directory)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CARLA_CACHE_DIR", str(cache_directory))
        options = (*build_server_options(*ports), "--max-frames", 60)
        stdout = capture_small_map(directory, *options, walkers_per_km=80)
    return CaptureResult(directory, stdout, ports, [read_prop_positions_m(port) for port in ports])


def read_prop_positions_m(port):
    world = connect_client(port).get_world()
    world.tick()
    props = sorted(world.get_actors().filter("static.prop.*"), key=lambda prop: prop.id)
    return np.array([convert_vector_to_tuple(prop.get_location()) for prop in props])


def test_truncated_file_in_the_shared_cache_is_not_read(capture):
    assert "Restarting" not in capture.stdout


def test_private_caches_are_deleted(capture):
    assert list_file_names(capture.directory) == ["a.yaml", "tiny.h5", "tiny.xodr"]


def test_walkers_do_not_push_props(capture):
    dynamic_positions_m, static_positions_m = capture.prop_positions_m
    assert len(dynamic_positions_m) > 0
    np.testing.assert_array_equal(dynamic_positions_m, static_positions_m)


def test_destroyed_vehicle_is_replaced_and_listed_as_an_actor(capture, tmp_path):
    xodr = build_opendrive_xml(build_road_xml(1, 100))
    town = street_graph(read_opendrive(xodr))
    config = CaptureConfig(size=32, vehicles_per_km=0, profile=SimulatorType.BUILTIN)
    spawn_plan = create_spawn_plan(town, plan_routes(town)[0][50:], config, np.random.default_rng(0))
    spawn_plan = replace(spawn_plan, vehicle_poses=(spawn_plan.ego_pose - (40, 0, 0, 0, 0, 0))[None])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(observe_replacement, (capture.ports[0], tmp_path, xodr, spawn_plan, config))
        replacement_id, visible_ids = result.get(DRIVE_TIMEOUT_S)
    assert replacement_id in visible_ids
