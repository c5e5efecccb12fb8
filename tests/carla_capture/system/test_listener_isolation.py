"""The real Traffic Manager is unreachable through an external interface, whether or not namespaces are permitted."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import run_command
from tests.support.network_isolation import MODULE_COMMAND, SETUP_SCRIPT, UNSHARE_COMMAND

pytestmark = pytest.mark.slow

REPOSITORY_DIRECTORY = Path(__file__).parents[3]
SCENARIOS = ("permitted", "denied")  # whether the client may create a network namespace


@pytest.fixture(scope="module")
def observations():
    unshare_path = shutil.which("unshare")
    if not unshare_path or subprocess.run([*UNSHARE_COMMAND, "sh", "-c", SETUP_SCRIPT]).returncode != 0:
        pytest.skip("this system does not let a user create a network namespace with a veth interface")
    return json.loads(run_command(unshare_path, *UNSHARE_COMMAND[1:], *MODULE_COMMAND, cwd=REPOSITORY_DIRECTORY))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_traffic_manager_never_accepts_an_external_connection(observations, scenario):
    assert observations[scenario]["exposed_ports"] == []


@pytest.mark.parametrize(("scenario", "expected_count"), [("permitted", 0), ("denied", 1)])
def test_namespace_also_excludes_local_processes(observations, scenario, expected_count):
    assert observations[scenario]["local_port_count"] == expected_count


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_isolated_traffic_manager_drives(observations, scenario):
    assert observations[scenario]["speed_m_s"] > 0.5


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_watchdog_reaches_the_isolated_traffic_manager(observations, scenario):
    assert observations[scenario]["is_woken"]
