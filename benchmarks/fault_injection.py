"""A fake CARLA directory for soak.py, whose CarlaUE4.sh starts townsim with other random faults at each launch."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from carla_capture.townsim.faults.schedule import CAMERA_NAMES, MAP_LOAD_FAULT_TYPES, FaultType
from common import CAPTURE_PROGRAM

# The GPU index that capture passes to CarlaUE4.sh identifies the server.
DYNAMIC_SERVER = 0
STATIC_SERVER = 1
SERVERS = (DYNAMIC_SERVER, STATIC_SERVER)

IMAGE_FAULTS = (
    FaultType.DROPPED_IMAGE,
    FaultType.LATE_IMAGE,
    FaultType.REPEATED_IMAGE,
    FaultType.STALE_PIXELS,
    FaultType.STALE_HEADER,
    FaultType.FUTURE_FRAME_NUMBER,
    FaultType.STALE_POSE,
)
NONFATAL_FAULTS = {
    DYNAMIC_SERVER: (
        FaultType.COLLISION,
        FaultType.BLOCKED_EGO,
        FaultType.WRONG_EXIT,
        FaultType.SPAWN_FAILURE,
        FaultType.WHITE_IMAGE,
    ),
    STATIC_SERVER: (FaultType.DRIFT, FaultType.EXTRA_BUILDING, FaultType.UNHIDDEN_PARKED_CARS, FaultType.BLACK_IMAGE),
}
SERVER_FAILURES = (FaultType.CRASH, FaultType.FREEZE, FaultType.CRASH_ON_LOAD, FaultType.LOST_WORLD_STREAM)
TRAFFIC_MANAGER_FAILURES = (FaultType.ABORT_CLIENT, FaultType.HANG_CLIENT)
FATAL_FAULTS = {DYNAMIC_SERVER: SERVER_FAILURES + TRAFFIC_MANAGER_FAILURES, STATIC_SERVER: SERVER_FAILURES}

FIRST_FAULT_TICK = 10
FATAL_TICK_RANGE = (400, 3000)
FATAL_LOAD_RANGE = (1, 3)  # `MAP_LOAD_FAULT_TYPES` count map loads instead of ticks.

# The nth launch of a server takes its options from the nth line of that server's file.
LAUNCH_SCRIPT = """#!/bin/bash
for option; do
  case $option in -carla-rpc-port=*) port=${{option#*=}} ;; -graphicsadapter=*) server=${{option#*=}} ;; esac
done
echo "$*" >> "launches-$server"
launch_number=$(wc -l < "launches-$server")
read -ra fault_options < <(sed -n "${{launch_number}}p" "options-$server")
{program} serve --port "$port" --town random:3 "${{fault_options[@]}}" 2>&1 | tee -a "log-$server"
"""
FAULT_LOG_PREFIX = "fault: "


def sample_launch_faults(rng: np.random.Generator) -> dict[int, list[str]]:
    """Return each server's `--fault` values for one launch: an image fault, a nonfatal one, and a later fatal one."""

    def choose_item[Item](items: Sequence[Item]) -> Item:
        return items[int(rng.integers(len(items)))]

    faults: dict[int, list[str]] = {server: [] for server in SERVERS}
    fatal_tick = rng.integers(*FATAL_TICK_RANGE)

    server = choose_item(SERVERS)
    fault_type = choose_item(IMAGE_FAULTS)
    camera_name = choose_item(CAMERA_NAMES)
    faults[server].append(f"{fault_type}:{camera_name}@{rng.integers(FIRST_FAULT_TICK, fatal_tick)}")

    server = choose_item(SERVERS)
    fault_type = choose_item(NONFATAL_FAULTS[server])
    faults[server].append(f"{fault_type}@{rng.integers(FIRST_FAULT_TICK, fatal_tick)}")

    server = choose_item(SERVERS)
    fault_type = choose_item(FATAL_FAULTS[server])
    start_count = rng.integers(*FATAL_LOAD_RANGE) if fault_type in MAP_LOAD_FAULT_TYPES else fatal_tick
    faults[server].append(f"{fault_type}@{start_count}")
    return faults


def create_carla_directory(directory: Path, launch_count: int, rng: np.random.Generator) -> list[str]:
    """Create `directory` with faults from `rng` for `launch_count` launches. Return capture's options to use it."""
    directory.mkdir()
    (directory / "CarlaUE4.sh").write_text(LAUNCH_SCRIPT.format(program=shlex.quote(str(CAPTURE_PROGRAM))))
    launches = [sample_launch_faults(rng) for _ in range(launch_count)]
    for server in SERVERS:
        lines = [" ".join(f"--fault={fault}" for fault in faults[server]) for faults in launches]
        (directory / f"options-{server}").write_text("\n".join(lines) + "\n")
    return [f"--carla={directory}", f"--gpus={DYNAMIC_SERVER},{STATIC_SERVER}"]


def count_triggered_faults(directory: Path) -> Counter[str]:
    """Return how often the servers that were launched from `directory` have logged each type of fault."""
    fault_counts = Counter[str]()
    for log_path in sorted(directory.glob("log-*")):
        for line in log_path.read_text().splitlines():
            if line.startswith(FAULT_LOG_PREFIX):
                fault_name, _, _ = line.removeprefix(FAULT_LOG_PREFIX).partition(":")
                fault_counts[fault_name] += 1
    return fault_counts
