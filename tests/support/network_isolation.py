"""Observes the real Traffic Manager inside new user and network namespaces. Run it as a module, in such namespaces.

Without arguments it sets up the interfaces and townsim, and prints the observations of each scenario as JSON.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

EXTERNAL_HOST = "192.0.2.1"  # of a veth interface that has both ends in the test's namespace
SERVER_PORT = 2000
TIMEOUT_S = 60
TCP_LISTEN_STATE = "0A"
MODULE_COMMAND = (sys.executable, "-m", "tests.support.network_isolation")
UNSHARE_COMMAND = ("unshare", "--user", "--map-root-user", "--net")
UNPRIVILEGED_COMMAND = ("unshare", "--user", "--map-user=1000", "--map-group=1000")
SETUP_SCRIPT = (
    "ip link set lo up && ip link add name external type veth peer name peer && ip link set peer up"
    f" && ip address add {EXTERNAL_HOST}/24 dev external && ip link set external up"
)


def list_listening_ports():
    """Return the TCP ports that listen in the calling thread's network namespace, except townsim's."""
    rows = [line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines()]
    ports = {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == TCP_LISTEN_STATE}
    return ports - {SERVER_PORT, SERVER_PORT + 1}


def is_reachable(host, port):
    with socket.socket() as connection:
        return connection.connect_ex((host, port)) == 0


def observe_traffic_manager():
    """Drive a car through capture's own client, while connecting to every port that starts to listen."""
    import carla

    from carla_capture.client.traffic_watchdog import TrafficManagerWatchdog, wake_traffic_manager
    from carla_capture.client.worlds import EGO_BLUEPRINT, DynamicWorld
    from carla_capture.system.network import LOOPBACK_HOST, ServerAddress
    from tests.support.maps import SMALL_LAYOUT
    from town_graphs.generation.opendrive_writer import generate_opendrive

    has_driven = threading.Event()
    wake_result = Future()
    exposed_ports = set()

    def wake_once(watchdog):
        has_driven.wait()
        wake_traffic_manager(watchdog._manager_port)
        wake_result.set_result(True)

    def probe_ports():
        while not has_driven.wait(0.001):
            exposed_ports.update(port for port in list_listening_ports() if is_reachable(EXTERNAL_HOST, port))

    TrafficManagerWatchdog._monitor_ticks = wake_once
    client = DynamicWorld(ServerAddress(LOOPBACK_HOST, SERVER_PORT))
    client.load_map(None, generate_opendrive(SMALL_LAYOUT), (0, 9, 16), has_vegetation=True, tick_timeout_s=30)
    threading.Thread(target=probe_ports, daemon=True).start()
    client.prepare_world(seed=0)
    world = client.world
    transform = world.get_map().generate_waypoints(10.0)[0].transform
    transform.location += carla.Location(z=0.5)
    car = world.spawn_actor(world.get_blueprint_library().find(EGO_BLUEPRINT), transform)
    client._traffic._ego = car
    client._traffic.start_autopilot([])
    for _ in range(20):
        world.tick()
    has_driven.set()
    ports = list_listening_ports()
    return {
        "exposed_ports": [*exposed_ports, *(port for port in ports if is_reachable(EXTERNAL_HOST, port))],
        "local_port_count": sum(is_reachable(LOOPBACK_HOST, port) for port in ports),
        "speed_m_s": car.get_velocity().length(),
        "is_woken": wake_result.result(TIMEOUT_S),
    }


def run_scenarios():
    """Return the observations of an unprivileged client that may create namespaces, and of one that may not."""
    subprocess.run(["sh", "-c", SETUP_SCRIPT], check=True)
    with socket.create_server(("", 0)) as control_socket:
        assert is_reachable(EXTERNAL_HOST, control_socket.getsockname()[1])
    server_command = [sys.executable, "-m", "carla_capture", "serve", f"--port={SERVER_PORT}", "--town=random:3"]
    client_command = [*UNPRIVILEGED_COMMAND, *MODULE_COMMAND, "client"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # as `carla-capture` sets it for its workers
    with subprocess.Popen(server_command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("ready" in line for line in server.stdout)
            permitted = subprocess.check_output(client_command, env=environment)
            Path("/proc/sys/user/max_net_namespaces").write_text("0")  # the limit of this user namespace only
            denied = subprocess.check_output(client_command, env=environment)
        finally:
            server.kill()
    return {"permitted": json.loads(permitted), "denied": json.loads(denied)}


if __name__ == "__main__":
    assert Path("/proc/self/uid_map").read_text().split()[-1] == "1", "expected a user namespace of the test"
    observations = observe_traffic_manager() if sys.argv[1:] else run_scenarios()
    print(json.dumps(observations), flush=True)
    os._exit(0)  # The Traffic Manager's threads can abort an ordinary exit.
