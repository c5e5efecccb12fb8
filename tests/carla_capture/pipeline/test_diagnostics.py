"""`carla-capture doctor` on healthy and on faulty servers."""

import re

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import build_server_options, execute_command
from tests.support.maps import write_small_map

pytestmark = pytest.mark.slow

EXPECTED_TOPICS = [
    "servers",
    "maps",
    "first images",
    "image lag",
    "brightness",
    "windows",
    "drift",
    "agreement",
    "empty world",
    "speed",
    "memory",
]


def run_doctor(directory, *options):
    map_options = write_small_map(directory, size=64)
    return execute_command("carla-capture", "doctor", *map_options, *options, "--frames", 60, cwd=directory)


@pytest.fixture(scope="module")
def plot_path(tmp_path_factory):
    return tmp_path_factory.mktemp("plot") / "a.png"


@pytest.fixture(scope="module")
def healthy_result(tmp_path_factory, healthy_server_options, plot_path):
    return run_doctor(tmp_path_factory.mktemp("doctor"), *healthy_server_options, "--plot", plot_path)


def test_doctor_passes_healthy_servers(healthy_result):
    assert healthy_result.returncode == 0, healthy_result.stdout + healthy_result.stderr
    assert "FIX" not in healthy_result.stdout


def test_doctor_reports_every_topic(healthy_result):
    topics = re.findall(r"^(?:ok  |FIX )(.{12}) ", healthy_result.stdout, re.MULTILINE)
    assert [topic.strip() for topic in topics] == EXPECTED_TOPICS


def test_doctor_plots_a_pair(healthy_result, plot_path):
    rgb = np.array(Image.open(plot_path).convert("RGB")).astype(int)
    assert rgb.std() > 10
    is_colored = np.ptp(rgb, axis=2) > 20  # axes and text alone are gray
    assert is_colored.mean() > 0.05


def test_doctor_names_the_remedy_for_each_fault(start_townsim, healthy_ports, tmp_path):
    faulty_port = start_townsim("--fault=drift", "--fault=scenery", "--fault=stale:depth")
    result = run_doctor(tmp_path, *build_server_options(healthy_ports[0], faulty_port))
    assert result.returncode == 1
    assert re.search(r"FIX image lag +depth\n", result.stdout)
    assert "use --sync pose" in result.stdout
    assert re.search(r"FIX pairs +\d+ would be dropped", result.stdout)
