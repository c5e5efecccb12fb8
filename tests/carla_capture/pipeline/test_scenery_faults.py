"""Real captures from servers with CARLA's defects of scenery, proxy meshes, map layers and streams."""

import re

import numpy as np
import pytest

from carla_capture.pipeline import yield_monitor
from carla_capture.pipeline.recorder import MIN_SEQUENCE_PAIRS
from dynafill.recording.labels import CLASSES, VEHICLE, Tag
from tests.support.captures import capture_small_map
from tests.support.commands import build_server_options, run_command, run_in_process
from tests.support.fake_executables import STATIC_SERVER, install_fake_executables, read_triggered_faults
from tests.support.maps import write_small_map
from tests.support.recordings import assert_valid_recording

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def proxy_capture(tmp_path_factory):
    """The stdout and the datasets of a capture in a map without layers, with CARLA's profile and traffic."""
    directory = tmp_path_factory.mktemp("proxies")
    common_faults = "trees instanced late-proxy"
    options = install_fake_executables(
        directory / "carla", [f"{common_faults} no-proxy wrong-tag bump@120"], [common_faults]
    )
    config = {"profile": "carla", "shutter_speed": 1000, "size": 64, "vehicles_per_km": 16}
    stdout = capture_small_map(directory, *options, "--max-frames", 100, **config)
    return stdout, assert_valid_recording(directory / "tiny.h5")


def test_trees_that_differ_are_hidden_before_any_pair_is_stored(proxy_capture):
    stdout, datasets = proxy_capture
    assert stdout.count("loaded different vegetation") == 1
    assert not datasets["sequences/has_vegetation"].any()
    assert Tag.VEGETATION not in datasets["dynamic/tags"]
    assert Tag.VEGETATION not in datasets["static/tags"]


def test_instanced_bicycle_is_scenery_in_both_worlds(proxy_capture):
    stdout, datasets = proxy_capture
    assert re.search(r"1 vehicle mesh.* cannot be removed.*_Inst_", stdout)
    is_bicycle = np.isin(datasets["static/tags"], [Tag.BICYCLE, Tag.RIDER])
    assert is_bicycle.sum() > 50
    assert (datasets["static/semantics"][is_bicycle] == CLASSES.index("other")).all()
    is_in_both = is_bicycle & (datasets["dynamic/depth"] == datasets["static/depth"])
    assert (datasets["dynamic/semantics"][is_in_both] == CLASSES.index("other")).all()
    color_differences = np.abs(datasets["dynamic/rgb"].astype(int) - datasets["static/rgb"])
    assert np.median(color_differences[is_in_both]) == 0  # so it was not hidden from the static color image


def test_only_the_blueprint_with_a_missing_proxy_is_excluded(proxy_capture):
    stdout, _ = proxy_capture
    assert "whose masks are incomplete: vehicle.audi.a2\n" in stdout


def test_mislabeled_part_of_a_vehicle_is_masked(proxy_capture):
    _, datasets = proxy_capture
    is_part = (datasets["dynamic/tags"] == Tag.STATIC) & (datasets["dynamic/depth"] < 0.9 * datasets["static/depth"])
    assert is_part.sum() > 20
    assert np.mean(datasets["dynamic/semantics"][is_part] == VEHICLE) > 0.95


def test_drift_after_a_contact_is_a_collision(proxy_capture):
    stdout, datasets = proxy_capture
    assert re.findall(r"Restarting after \d+ pairs: (.*)", stdout) == ["hit"]
    assert b"drift" not in datasets["sequences/ended"]


def test_no_pair_is_dropped_for_the_bicycle(proxy_capture):
    stdout, _ = proxy_capture
    assert "traffic in the static frame" not in stdout


@pytest.fixture(scope="module")
def layered_capture(tmp_path_factory):
    """The directory, the stdout and the datasets of four drives in a layered map, on two launches of the servers."""
    directory = tmp_path_factory.mktemp("layers")
    write_small_map(directory, timeout_s=12)  # for its a.yaml
    dynamic_faults = ["hit@30 hit@60 hang-teardown@60", "hit@30"]
    static_faults = ["trees die-after-unload", "die-after-unload"]
    server_options = install_fake_executables(directory / "carla", dynamic_faults, static_faults)
    options = ("--config", "a.yaml", "--town", "Town02", "--max-frames", 40)
    stdout = run_command("carla-capture", "run", *options, *server_options, cwd=directory)
    return directory, stdout, assert_valid_recording(directory / "town02.h5")


def test_instanced_trees_are_removed_with_their_layer(layered_capture):
    _, stdout, datasets = layered_capture
    assert "loaded different vegetation" in stdout
    assert Tag.VEGETATION not in datasets["dynamic/tags"]
    assert "Dropped" not in stdout


def test_static_server_survives_later_drives(layered_capture):
    directory, stdout, _ = layered_capture
    assert set(re.findall(r"Restarting after \d+ pairs: (.*)", stdout)) == {"hit"}
    static_faults = [
        fault.name for fault in read_triggered_faults(directory / "carla") if fault.server == STATIC_SERVER
    ]
    assert static_faults == ["trees:rgb"]


def test_servers_restart_only_after_an_incomplete_teardown(layered_capture):
    directory, *_ = layered_capture
    assert len((directory / "carla/launches-0").read_text().splitlines()) == 2


@pytest.fixture(scope="module")
def flicker_capture(tmp_path_factory, start_townsim, healthy_ports):
    """The stdout and the datasets of a capture whose static server loses its world stream, and has black leaves."""
    directory = tmp_path_factory.mktemp("flicker")
    faults = ("lose-stream@2", "stale:depth@10", "flicker@40")
    port = start_townsim(*(f"--fault={fault}" for fault in faults))
    options = build_server_options(healthy_ports[0], port)
    stdout = capture_small_map(directory, *options, "--max-frames", 120, size=64, timeout_s=8)
    return stdout, assert_valid_recording(directory / "tiny.h5")


def test_lost_world_stream_costs_only_the_short_timeout(flicker_capture):
    stdout, _ = flicker_capture
    assert re.search(r"Restarting after 0 pairs: the empty server: time-out of 8000ms", stdout)


def test_flickering_vegetation_is_removed_during_the_capture(flicker_capture):
    stdout, datasets = flicker_capture
    assert "Too many pairs differ only in their vegetation" in stdout
    has_vegetation = datasets["sequences/has_vegetation"][datasets["sequence"]]  # [N]
    assert has_vegetation[0]
    assert not has_vegetation[-1]
    assert Tag.VEGETATION not in datasets["static/tags"][~has_vegetation]
    is_black = datasets["static/rgb"].max(axis=3) == 0
    assert is_black.mean(axis=(1, 2)).max() < 0.02


def test_short_sequence_before_a_failed_check_is_dropped(flicker_capture):
    stdout, datasets = flicker_capture
    assert "sequence too short" in stdout
    assert np.bincount(datasets["sequence"])[:-1].min() >= MIN_SEQUENCE_PAIRS


def test_low_yield_stops_the_capture_with_a_diagnosis(start_townsim, healthy_ports, tmp_path, monkeypatch):
    monkeypatch.setattr(yield_monitor, "YIELD_WINDOW_PAIRS", 60)
    write_small_map(tmp_path)  # for its a.yaml
    server_options = build_server_options(healthy_ports[0], start_townsim("--fault=parked@20"))
    options = ("--config", "a.yaml", "--town", "Town02", "--max-frames", 1000)
    result = run_in_process("carla-capture", "run", *options, *server_options, cwd=tmp_path)
    assert result.returncode == 1
    pattern = r"only \d+ of the last 60 pairs were stored.*`traffic in the static frame`: .*_Opt map.*doctor"
    assert re.search(pattern, result.stderr.splitlines()[-1])
    assert len(assert_valid_recording(tmp_path / "town02.h5")["time"]) >= MIN_SEQUENCE_PAIRS  # without a car
