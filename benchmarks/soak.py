"""Runs a long capture on townsim with random faults, in the new DIRECTORY.

It fails unless there are 20,000 pairs and 50 faults, every pass covers the town, the file passes `check`, and memory
and file handles do not grow. A capture that is cut short by --max-frames fails most of these checks.
"""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import psutil
from matplotlib.figure import Figure

from common import BYTES_PER_MB, CAPTURE_PROGRAM
from dynafill.recording import Recording
from fault_injection import count_triggered_faults, create_carla_directory

MIN_PAIR_COUNT = 20_000
MIN_FAULT_COUNT = 50
MAX_USAGE_GROWTH = 1.1  # from the median of the first quarter to that of the last
MAX_LAUNCHES_PER_PASS = 100
SAMPLING_INTERVAL_S = 1
EXIT_TIMEOUT_S = 20  # for the processes that the capture started
FIGURE_SIZE_IN = (10, 6)
CONFIG_FILE = click.Path(exists=True, dir_okay=False, path_type=Path, resolve_path=True)


class UsageSample(NamedTuple):
    """The resources in use at one time, by the supervisor alone and with all its descendants."""

    minutes: float
    supervisor_memory_mb: float
    supervisor_file_count: int
    total_memory_mb: float
    total_file_count: int


class SoakCheck(NamedTuple):
    """The result of one requirement."""

    description: str
    has_passed: bool


def monitor_capture(supervisor: psutil.Popen) -> list[UsageSample]:
    """Sample the resources of the process `supervisor` until it exits."""
    start_s = time.monotonic()
    samples = []
    while supervisor.poll() is None:
        with suppress(psutil.Error):  # A process has exited meanwhile.
            processes = [supervisor, *supervisor.children(recursive=True)]
            sample = UsageSample(
                minutes=(time.monotonic() - start_s) / 60,
                supervisor_memory_mb=supervisor.memory_info().rss / BYTES_PER_MB,
                supervisor_file_count=supervisor.num_fds(),
                total_memory_mb=sum(process.memory_info().rss for process in processes) / BYTES_PER_MB,
                total_file_count=sum(process.num_fds() for process in processes),
            )
            samples.append(sample)
        time.sleep(SAMPLING_INTERVAL_S)
    return samples


def get_usage_series(samples: list[UsageSample]) -> dict[str, list[float]]:
    """Return the values of each resource in `samples`, by title."""
    return {
        "supervisor: MB": [sample.supervisor_memory_mb for sample in samples],
        "supervisor: file handles": [sample.supervisor_file_count for sample in samples],
        "all processes: MB": [sample.total_memory_mb for sample in samples],
        "all processes: file handles": [sample.total_file_count for sample in samples],
    }


def plot_usage(samples: list[UsageSample], figure_path: Path) -> None:
    """Plot each resource in `samples` over time, and write the figure to `figure_path`."""
    minutes = [sample.minutes for sample in samples]
    figure = Figure(FIGURE_SIZE_IN, layout="constrained")
    for axes, (title, values) in zip(figure.subplots(2, 2).flat, get_usage_series(samples).items()):
        axes.plot(minutes, values, linewidth=0.8)
        axes.set(title=title, xlabel="minutes", ylim=0)
    figure.savefig(figure_path)


def check_usage(samples: list[UsageSample]) -> list[SoakCheck]:
    """Check that no resource in `samples` grows from the first quarter to the last."""
    checks = []
    for title, values in get_usage_series(samples).items():
        quarters = np.array_split(values, 4)
        first_median = float(np.median(quarters[0]))
        last_median = float(np.median(quarters[-1]))
        description = (
            f"{title}, first and last quarter: {first_median:.0f} and {last_median:.0f}, peak {max(values):.0f}"
        )
        checks.append(SoakCheck(description, last_median <= MAX_USAGE_GROWTH * first_median))
    return checks


def check_recording(recording_path: Path) -> list[SoakCheck]:
    """Check the length, the coverage and the validity of the recording at `recording_path`."""
    with Recording(recording_path) as recording:
        pair_count = len(recording)
        # Each pass keeps the coverage of its last sequence.
        coverage_by_pass = dict(zip(recording.column("pass_index"), recording.column("coverage")))
    coverages = list(coverage_by_pass.values())
    coverage_text = ", ".join(f"{coverage:.1%}" for coverage in coverages)
    validation = subprocess.run([CAPTURE_PROGRAM, "check", recording_path])
    return [
        SoakCheck(f"{pair_count} pairs", pair_count >= MIN_PAIR_COUNT),
        SoakCheck(f"coverage of each pass: {coverage_text}", min(coverages) == 1),
        SoakCheck("check", validation.returncode == 0),
    ]


def check_faults(fault_counts: Counter[str]) -> SoakCheck:
    """Check that `fault_counts` has enough triggered faults."""
    description = f"{fault_counts.total()} faults: {dict(fault_counts.most_common())}"
    return SoakCheck(description, fault_counts.total() >= MIN_FAULT_COUNT)


def check_process_exit(directory: Path) -> SoakCheck:
    """Check that all other processes that work in or under `directory` exit within `EXIT_TIMEOUT_S`."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and Path(process.cwd()).is_relative_to(directory):
                processes.append(process)
    _, remaining_processes = psutil.wait_procs(processes, timeout=EXIT_TIMEOUT_S)
    return SoakCheck(f"{len(remaining_processes)} processes are left", not remaining_processes)


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--passes", "pass_count", default=3, show_default=True, help="Of Town01, with about 8,000 pairs each.")
@click.option("--size", default="256", show_default=True, help="The side of the images, or WIDTHxHEIGHT.")
@click.option("--config", "config_path", type=CONFIG_FILE, help="More settings of the capture, such as `sensors`.")
@click.option("--seed", default=0, show_default=True, help="Of the faults and of the capture.")
@click.option("--max-frames", "max_frame_count", type=click.IntRange(1), help="Stop after this many pairs.")
def main(
    directory: Path, pass_count: int, size: str, config_path: Path | None, seed: int, max_frame_count: int | None
) -> None:
    """Run the capture, print each check, and exit with 1 if one has failed."""
    directory.mkdir()
    recording_path = directory / "soak.h5"
    carla_directory = directory / "servers"
    launch_count = MAX_LAUNCHES_PER_PASS * pass_count
    options = create_carla_directory(carla_directory, launch_count, np.random.default_rng(seed))
    options += ["--town=Town01", f"--passes={pass_count}", f"--size={size}", f"--seed={seed}"]
    if config_path:
        options.append(f"--config={config_path}")
    if max_frame_count:
        options.append(f"--max-frames={max_frame_count}")

    supervisor = psutil.Popen([CAPTURE_PROGRAM, "run", *options, "--out", recording_path], cwd=directory)
    samples = monitor_capture(supervisor)
    plot_usage(samples, directory / "usage.png")
    checks = [
        SoakCheck(f"capture ended by itself, after {samples[-1].minutes:.1f} min", supervisor.returncode == 0),
        check_faults(count_triggered_faults(carla_directory)),
        *check_recording(recording_path),
        check_process_exit(directory),
        *check_usage(samples),
    ]
    for description, has_passed in checks:
        status = "ok" if has_passed else "FAIL"
        click.echo(f"{status:4} {description}")
    if not all(check.has_passed for check in checks):
        sys.exit(1)


if __name__ == "__main__":
    main()
