"""Captures one pass of a town from two townsim servers that imitate CARLA, and prints what each pair cost.

It needs CARLA's client: .venv/capture/bin/python benchmarks/carla_profile.py DIRECTORY

The servers count the ticks and the map loads, so both include the start-up. It exits with code 1 if it misses a target.
"""

import json
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import carla
import click
import numpy as np

from carla_capture.config import LOAD_TIMEOUT_S
from carla_capture.system.network import LOOPBACK_HOST, find_free_port
from carla_capture.system.subprocesses import start_process_group
from common import CAPTURE_PROGRAM, print_table_header, print_table_row
from dynafill.recording import Recording
from dynafill.recording.poses import POSITION

MAX_TICKS_PER_PAIR = 2.4
MAX_RELOADS_PER_1000_PAIRS = 2.0
MAX_STATIONARY_STEP_M = 0.01  # between two frames
POLL_INTERVAL_S = 0.2
PORTS_PER_TOWNSIM = 2  # for RPC and for sensor data
MAP_LOAD_PATTERN = re.compile(r"^loading .* after (\d+) synchronous ticks$", re.MULTILINE)

# What CARLA may do beyond `serve --profile carla`: defects of its maps and assets, and one failure of each type.
MAP_FAULTS = ("trees", "instanced", "flicker")
SERVER_FAULTS = {
    "traffic": (*MAP_FAULTS, "no-proxy", "wrong-tag", "late-scenery", "lose-stream@2", "bump@500", "hang-teardown@500"),
    "empty": MAP_FAULTS,
}


class ServerCounts(NamedTuple):
    """The work of one server during a capture."""

    tick_count: int
    reload_count: int  # map loads after the first


def wait_until_ready(server: subprocess.Popen, log_path: Path) -> None:
    """Wait until `server` has written to `log_path` that it accepts clients."""
    while "is ready" not in log_path.read_text():
        if server.poll() is not None:
            raise click.ClickException(f"a server exited with {server.returncode} during its start-up: see {log_path}")
        time.sleep(POLL_INTERVAL_S)


def read_server_counts(port: int, log_path: Path) -> ServerCounts:
    """Return the counts of the server on `port`, which logs them to `log_path` at each map load."""
    client = carla.Client(LOOPBACK_HOST, port)
    client.set_timeout(LOAD_TIMEOUT_S)
    client.reload_world()
    *load_tick_counts, final_tick_count = MAP_LOAD_PATTERN.findall(log_path.read_text())
    return ServerCounts(int(final_tick_count), reload_count=len(load_tick_counts) - 1)


def capture_town(config_path: Path, recording_path: Path) -> ServerCounts:
    """Capture with `config_path` into `recording_path`, and return the larger counts of the two servers."""
    first_port = find_free_port(len(SERVER_FAULTS) * PORTS_PER_TOWNSIM)
    log_paths = {}  # by port
    with ExitStack() as servers:
        for index, (name, faults) in enumerate(SERVER_FAULTS.items()):
            port = first_port + index * PORTS_PER_TOWNSIM
            log_paths[port] = recording_path.with_name(f"{name}-server.log")
            options = [f"--port={port}", "--profile=carla", *(f"--fault={fault}" for fault in faults)]
            server = servers.enter_context(
                start_process_group([str(CAPTURE_PROGRAM), "serve", *options], log_paths[port])
            )
            wait_until_ready(server, log_paths[port])
        addresses = ",".join(f"{LOOPBACK_HOST}:{port}" for port in log_paths)
        command = [CAPTURE_PROGRAM, "run", "--config", config_path, "--out", recording_path, "--servers", addresses]
        subprocess.run(command, check=True)
        counts = [read_server_counts(port, log_path) for port, log_path in log_paths.items()]
    return ServerCounts(*np.max(counts, axis=0).tolist())


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--town", default="Town01", show_default=True)
@click.option("--size", type=int, default=64, show_default=True, help="The image width and height in pixels.")
@click.option("--seed", type=int, default=0, show_default=True, help="The seed of the traffic.")
def main(directory: Path, town: str, size: int, seed: int) -> None:
    """Capture `town` at `size` with `seed` into the new `directory`, and print a Markdown table."""
    if directory.exists():
        raise click.ClickException(f"{directory} exists, and a resumed capture would not count all ticks")
    directory.mkdir(parents=True)
    config_path = directory / "config.yaml"
    config_path.write_text(json.dumps({"town": town, "size": size, "seed": seed, "profile": "carla"}))
    recording_path = directory / "capture.h5"
    counts = capture_town(config_path, recording_path)
    subprocess.run([CAPTURE_PROGRAM, "check", recording_path], check=True)

    with Recording(recording_path) as recording:
        positions_m = recording["dynamic/ego_pose"][:][:, POSITION]  # [N, 3]
        coverage = recording.sequence_infos[-1].coverage
    pair_count = len(positions_m)
    ticks_per_pair = counts.tick_count / pair_count
    reloads_per_1000_pairs = 1000 * counts.reload_count / pair_count
    stationary_fraction = np.mean(np.linalg.norm(np.diff(positions_m, axis=0), axis=1) < MAX_STATIONARY_STEP_M)

    print_table_header([town, "Measured", "Target"])
    print_table_row(["Coverage", f"{coverage:.1%}", "100%"])
    print_table_row(["Pairs", f"{pair_count:,}, of which {stationary_fraction:.1%} at a standstill", ""])
    print_table_row(["Ticks per stored pair", f"{ticks_per_pair:.2f}", f"at most {MAX_TICKS_PER_PAIR:g}"])
    reload_cell = f"{reloads_per_1000_pairs:.2f} ({counts.reload_count} in all)"
    print_table_row(["Reloads per 1,000 pairs", reload_cell, f"at most {MAX_RELOADS_PER_1000_PAIRS:g}"])
    has_full_coverage = np.isclose(coverage, 1)
    is_efficient = ticks_per_pair <= MAX_TICKS_PER_PAIR and reloads_per_1000_pairs <= MAX_RELOADS_PER_1000_PAIRS
    if not (has_full_coverage and is_efficient):
        raise click.ClickException("a target was missed")


if __name__ == "__main__":
    main()
