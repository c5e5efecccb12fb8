"""Fakes of CarlaUE4.sh, docker and nvidia-smi. They start townsim, which the real CARLA client then drives."""

import os
import shlex
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.support.fork_server import INITIAL_TOWN, LAUNCH_COMMAND

DYNAMIC_SERVER = 0  # also the index of its GPU
STATIC_SERVER = 1

# Like the real script, it runs the server as its child. The GPU index identifies the server, which takes its options
# from the line of that GPU's file whose number `line_command` prints.
CARLA_SCRIPT = """#!/bin/bash
gpu=$NVIDIA_VISIBLE_DEVICES
for option; do
  case $option in -carla-rpc-port=*) port=${{option#*=}} ;; -graphicsadapter=*) gpu=${{option#*=}} ;; esac
done
echo "$*" >> launches-$gpu
{program} serve --port $port --town {town} $(sed -n "$({line_command})p" options-$gpu) 2>&1 | tee -a log-$gpu
"""
NEXT_LAUNCH_COMMAND = "wc -l < launches-$gpu"
NEXT_FAULT_COMMAND = "expr 1 + $(grep -hs ^fault: log-* | wc -l)"

# Like a container's, the command belongs to another session, and shares only its standard streams with this program.
# Its session ends when it exits. A shell script named SUBCOMMAND.override runs before that subcommand, and may exit.
DOCKER_SCRIPT = """#!/bin/bash
cd "$(dirname "$0")"
echo "$*" >> docker-calls
[ -e "$1.override" ] && . "./$1.override"
case $1 in
  info)
    echo " Server Version: ${FAKE_DOCKER_VERSION:-28.0.0}"
    echo " Runtimes: io.containerd.runc.v2 ${FAKE_DOCKER_RUNTIME-nvidia} runc" ;;
  image) [ -e built ] ;;
  build) cat > built ;;
  rm) kill -s KILL -- -$(cat "$3.container") ;;
  run)
    while [[ $1 != dynafill-carla:* ]]; do
      case $1 in --name) name=$2 ;; --env) export "$2" ;; esac
      shift
    done
    shift
    setsid sh -c 'echo $$ > "$0.container"; "$@"; kill -s KILL 0' "$name" "$@" <&0 &
    wait 2> /dev/null ;;
esac
"""
GPU_UUIDS = ("GPU-22bcf639-2ba6-2a17-e7d4-22828dce08bc", "GPU-77bd7919-c7e3-9a64-4146-3f592acd27a7")
NVIDIA_SMI_SCRIPT = f"""#!/bin/sh
echo 'GPU 0: Fake (UUID: {GPU_UUIDS[0]})'
echo 'GPU 1: Fake (UUID: {GPU_UUIDS[1]})'
"""


class TriggeredFault(NamedTuple):
    """A fault that a server has logged. `name` is NAME:CAMERA."""

    server: int
    name: str
    tick: int


def install_fake_executables(directory, dynamic_faults=(), static_faults=(), repeat_until_triggered=False):
    """Write the fakes into `directory`, and return the `carla-capture` options that launch CARLA from there.

    `dynamic_faults` and `static_faults` hold one string for each launch of that server: its faults, between spaces.
    With `repeat_until_triggered`, the two servers have one fault for each launch, and a launch is repeated if it has
    ended before its fault, as after a timeout on a busy machine.
    """
    line_command = NEXT_FAULT_COMMAND if repeat_until_triggered else NEXT_LAUNCH_COMMAND
    directory.mkdir(exist_ok=True)
    scripts = {
        "CarlaUE4.sh": CARLA_SCRIPT.format(
            program=shlex.join(LAUNCH_COMMAND), town=INITIAL_TOWN, line_command=line_command
        ),
        "docker": DOCKER_SCRIPT,
        "nvidia-smi": NVIDIA_SMI_SCRIPT,
    }
    for name, script in scripts.items():
        (directory / name).write_text(script)
        (directory / name).chmod(0o755)
    for server, launches in {DYNAMIC_SERVER: dynamic_faults, STATIC_SERVER: static_faults}.items():
        lines = [" ".join(f"--fault {fault}" for fault in faults.split()) for faults in launches]
        (directory / f"options-{server}").write_text("\n".join(lines) + "\n")
    return "--carla", directory, "--gpus", "0,1", "--allow-network-exposure"  # townsim listens on loopback only


def read_triggered_faults(directory):
    """Return the `TriggeredFault`s in the logs of the servers that were launched from `directory`."""
    faults = []
    for server in (DYNAMIC_SERVER, STATIC_SERVER):
        for line in (directory / f"log-{server}").read_text().splitlines():
            if line.startswith("fault: "):
                words = line.split()
                faults.append(TriggeredFault(server, name=words[1], tick=int(words[-1])))
    return faults


def find_leaked_processes(directory, timeout_s=20):
    """Return the command lines of the processes that still run in or under `directory` after up to `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while True:
        command_lines = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.cwd().startswith(str(directory)):
                    command_lines.append(" ".join(process.cmdline()))
        if not command_lines or time.monotonic() > deadline:
            return command_lines
        time.sleep(0.1)
