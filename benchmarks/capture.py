"""Compares the rate of capture with that of each townsim server alone. It needs CARLA's client:

.venv/capture/bin/python benchmarks/capture.py

All three drive the same frames. Each rate leaves out the first sequence, and with it the start-up. Closing, which stops
the workers and joins the file, is timed separately.
"""

import json
import subprocess
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import numpy as np

from carla_capture.config import load_capture_config
from carla_capture.system.network import LOOPBACK_HOST, ServerAddress, find_free_port
from common import CAPTURE_PROGRAM, print_table_header, print_table_row
from dynafill.recording import Recording
from dynafill.recording.schema import get_parts_directory
from server_rates import measure_server_rates

SERVER_COUNT = 2
PORTS_PER_TOWNSIM = 2  # for RPC and for sensor data
POLL_INTERVAL_S = 0.02
FAILURE_MARKERS = ("Dropped", "Restart")  # in the output of a capture whose rate is not comparable

# These start at tick 200, near the end of a first sequence of the default length.
SKIP_RENDERING_OPTION = "--fault=replay@200"
RENDERING_DELAY_OPTION = "--fault=slow@200"

BASE_CONFIG = {"size": 256, "weathers": ["ClearNoon"], "shutter_speed": 1000, "profile": "builtin"}
CARLA_CONFIG = {"size": 512, "profile": "carla"}


class CaptureCase(NamedTuple):
    """One row of the table. `overrides` has keys of the capture configuration."""

    sequence_count: float
    overrides: Mapping[str, object]
    server_options: tuple[str, ...] = ()


CASES = {
    "256 px, dry": CaptureCase(7, {}),
    "256 px, wet": CaptureCase(6, {"weathers": ["WetNoon"]}),
    "512 px, dry": CaptureCase(3.5, {"size": 512}),
    "512 px, 50 ms a tick off the CPU": CaptureCase(3, CARLA_CONFIG, (SKIP_RENDERING_OPTION, RENDERING_DELAY_OPTION)),
    "512 px, free rendering": CaptureCase(9, CARLA_CONFIG, (SKIP_RENDERING_OPTION,)),
}


class CaptureTimes(NamedTuple):
    """The times of one capture."""

    warmup_pair_count: int  # in the first sequence
    timed_pair_count: int  # in the later sequences that were stored before closing
    duration_s: float  # of the timed pairs
    closing_s: float


class RoundResult(NamedTuple):
    """One measurement of a case, in the order of the table's columns. The rates are in pairs per second."""

    dynamic_server_rate: float
    static_server_rate: float
    capture_rate: float
    closing_s: float
    relative_rate: float  # capture's, as a fraction of the slower server's


@contextmanager
def start_servers(server_options: Sequence[str]) -> Generator[list[ServerAddress]]:
    """Run two townsim servers with `server_options` until the block ends, and yield their addresses."""
    first_port = find_free_port(SERVER_COUNT * PORTS_PER_TOWNSIM)
    ports = [first_port + index * PORTS_PER_TOWNSIM for index in range(SERVER_COUNT)]
    with ExitStack() as stack:
        for port in ports:
            command = [CAPTURE_PROGRAM, "serve", f"--port={port}", *server_options]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            stack.callback(server.kill)
            is_ready = any(b"ready" in line for line in server.stdout or ())
            if not is_ready:
                raise click.ClickException(f"the server on port {port} exited with {server.wait()} during its start-up")
        yield [ServerAddress(LOOPBACK_HOST, port) for port in ports]


def time_capture(addresses: list[ServerAddress], config_path: Path, directory: Path) -> CaptureTimes:
    """Capture into `directory` from the servers at `addresses` with `config_path`, timing each stored sequence."""
    recording_path = directory / "capture.h5"
    parts_directory = get_parts_directory(recording_path)
    log_path = directory / "capture.txt"
    servers = ",".join(str(address) for address in addresses)
    command = [CAPTURE_PROGRAM, "run", "--config", config_path, "--out", recording_path, "--servers", servers]
    if load_capture_config(config_path, {}).profile == "carla":
        command.append("--skip-checks")  # Replayed images do not follow the camera.

    store_times_s: list[float] = []
    with log_path.open("w") as log_file, subprocess.Popen(command, stdout=log_file, stderr=log_file) as process:
        while process.poll() is None:
            next_part_path = parts_directory / f"{len(store_times_s):06d}.h5"
            if next_part_path.exists():
                store_times_s.append(time.monotonic())
            time.sleep(POLL_INTERVAL_S)
        exit_time_s = time.monotonic()

    output = log_path.read_text()
    if process.returncode != 0 or any(marker in output for marker in FAILURE_MARKERS):
        raise click.ClickException(f"the capture failed, dropped pairs or restarted:\n{output}")
    if len(store_times_s) < 2:
        raise click.ClickException(f"at least 2 sequences must be timed, got {len(store_times_s)}")
    with Recording(recording_path) as recording:
        timed_sequences = recording.sequences[: len(store_times_s)]
    return CaptureTimes(
        warmup_pair_count=timed_sequences[0].stop,
        timed_pair_count=timed_sequences[-1].stop - timed_sequences[0].stop,
        duration_s=store_times_s[-1] - store_times_s[0],
        closing_s=exit_time_s - store_times_s[-1],
    )


def measure_round(case: CaptureCase, town: str, sequence_length: int) -> RoundResult:
    """Run `case` on `town` with sequences of `sequence_length` frames: first capture, and then new servers alone."""
    config_values = {
        **BASE_CONFIG,
        **case.overrides,
        "town": town,
        "sequence_frames": sequence_length,
        "max_frames": round(case.sequence_count * sequence_length),
    }
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        config_path = directory / "config.yaml"
        config_path.write_text(json.dumps(config_values))
        with start_servers(case.server_options) as addresses:
            times = time_capture(addresses, config_path, directory)
        with start_servers(case.server_options) as addresses:
            config = load_capture_config(config_path, {})
            server_rates = measure_server_rates(
                addresses, config, times.warmup_pair_count, times.timed_pair_count, directory / "logs"
            )
    capture_rate = times.timed_pair_count / times.duration_s
    relative_rate = capture_rate / min(server_rates)
    return RoundResult(server_rates.dynamic, server_rates.static, capture_rate, times.closing_s, relative_rate)


def format_results(results: list[RoundResult]) -> list[str]:
    """Return the cells for the medians of `results`, with the range of their relative rates."""
    median = RoundResult._make(np.median(results, axis=0))
    values = (median.dynamic_server_rate, median.static_server_rate, median.capture_rate, median.closing_s)
    relative_rates = [result.relative_rate for result in results]
    relative_rate_cell = f"{median.relative_rate:.0%} ({min(relative_rates):.0%} to {max(relative_rates):.0%})"
    return [*(f"{value:.1f}" for value in values), relative_rate_cell]


@click.command(help=__doc__)
@click.option("--town", default="Town01", show_default=True)
@click.option("--rounds", "round_count", type=click.IntRange(1), default=3, help="The table has their medians.")
@click.option("--only", "title_filter", default="", help="Run the cases with this text in their title.")
@click.option(
    "--sequence-frames",
    "sequence_length",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="Each case captures 3 to 9 sequences of this length.",
)
def main(town: str, round_count: int, title_filter: str, sequence_length: int) -> None:
    """Print a Markdown table with one row for each case."""
    print_table_header(
        ["Pairs/s", "Traffic server alone", "Empty server alone", "Capture", "Closing (s)", "Share of the slower"]
    )
    for title, case in CASES.items():
        if title_filter in title:
            results = [measure_round(case, town, sequence_length) for _ in range(round_count)]
            print_table_row([title, *format_results(results)])


if __name__ == "__main__":
    main()
