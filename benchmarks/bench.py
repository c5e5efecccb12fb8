"""Times every command and public call beside a peer, on a drive and on one ten times as long, with peak memory."""

import json
import shlex
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import click
import psutil

from common import BIN_DIRECTORY, BYTES_PER_MB, CAPTURE_PROGRAM, print_table_header, print_table_row
from suite import files
from suite.cases import CAPTURE_COMMAND, CASES, BenchmarkCase, Program, PythonWorkload, ShellCommand
from suite.files import FRAMES_PER_TRAINING_STEP
from suite.inputs import TRAINING_CONFIG, generate_grid_town

WORKLOAD_SCRIPT = Path(__file__).resolve().with_name("workload.py")
CAPTURE_BIN_DIRECTORY = CAPTURE_PROGRAM.resolve().parent  # of the environment that has `carla`

LARGE_INPUT_FACTOR = 10
VALIDATION_FRAME_COUNT = 10

# Memory is polled less often as a process ages, so that polling takes little of its CPU.
MIN_POLL_INTERVAL_S = 0.02
MAX_POLL_INTERVAL_S = 0.3
POLL_INTERVAL_GROWTH = 0.02  # of the elapsed time


class InputSize(NamedTuple):
    """The sizes of one set of inputs."""

    frame_count: int
    step_count: int  # of training
    grid_size: int  # streets in each direction of the town to plan
    export_size_px: int


class ResourceUsage(NamedTuple):
    """What one run of a program took."""

    duration_s: float
    peak_memory_mb: float  # resident, of all its processes together


def build_input_sizes(frame_count: int) -> list[InputSize]:
    """Return the small input of `frame_count` frames, and one with about ten times its frames, streets and pixels."""
    large_frame_count = LARGE_INPUT_FACTOR * frame_count
    return [
        InputSize(frame_count, frame_count // FRAMES_PER_TRAINING_STEP, grid_size=4, export_size_px=256),
        InputSize(large_frame_count, large_frame_count // FRAMES_PER_TRAINING_STEP, grid_size=12, export_size_px=808),
    ]


def build_command_line(program: Program, size: InputSize) -> list[str]:
    """Return the arguments that run `program` on the inputs of `size`."""
    words = shlex.split(program.template.format(**size._asdict()))
    if isinstance(program, PythonWorkload):
        bin_directory = CAPTURE_BIN_DIRECTORY if program.needs_carla else BIN_DIRECTORY
        return [str(bin_directory / "python"), str(WORKLOAD_SCRIPT), *words]
    executable_name, *arguments = words
    return [str(BIN_DIRECTORY / executable_name), *arguments]


def monitor_process(process: psutil.Popen, start_s: float) -> ResourceUsage:
    """Wait for `process`, which started at `start_s` on `time.perf_counter`, and return its usage."""
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.Error):  # A child has exited, or the wait has timed out.
            processes = [process, *process.children(recursive=True)]
            resident_bytes = sum(member.memory_info().rss for member in processes)
            peak_bytes = max(peak_bytes, resident_bytes)
            elapsed_s = time.perf_counter() - start_s
            process.wait(min(MAX_POLL_INTERVAL_S, MIN_POLL_INTERVAL_S + POLL_INTERVAL_GROWTH * elapsed_s))
    return ResourceUsage(time.perf_counter() - start_s, peak_bytes / BYTES_PER_MB)


def measure_program(program: Program, size: InputSize, directory: Path) -> ResourceUsage:
    """Run `program` on the inputs of `size` in `directory`. A workload's output corrects the duration."""
    command_line = build_command_line(program, size)
    with TemporaryFile("w+") as stdout_file, TemporaryFile("w+") as stderr_file:
        start_s = time.perf_counter()
        process = psutil.Popen(command_line, cwd=directory, stdout=stdout_file, stderr=stderr_file)
        usage = monitor_process(process, start_s)
        exit_code = process.wait()
        if exit_code != 0:
            stderr_file.seek(0)
            raise click.ClickException(f"{shlex.join(command_line)} exited with {exit_code}: {stderr_file.read()}")
        stdout_file.seek(0)
        stdout = stdout_file.read()
    times_s = json.loads(stdout) if isinstance(program, PythonWorkload) else {}
    return usage._replace(duration_s=times_s.get("calls_s", usage.duration_s) + times_s.get("omitted_s", 0))


def prepare_directory(directory: Path, size: InputSize) -> None:
    """Create `directory` with the inputs of `size` that no case produces."""
    directory.mkdir(parents=True)
    (directory / files.MAP_PATH).write_text(generate_grid_town(size.grid_size))
    (directory / files.TRAINING_CONFIG_PATH).write_text(json.dumps(TRAINING_CONFIG))
    options = f"--seed 1 --pairs {VALIDATION_FRAME_COUNT} --out {files.VALIDATION_RECORDING_PATH}"
    measure_program(ShellCommand(f"{CAPTURE_COMMAND} {options}"), size, directory)


def run_case(case: BenchmarkCase, size: InputSize, directory: Path) -> list[str]:
    """Run `case` on the inputs of `size` in `directory`. Return the cells of its time, memory and relative speed.

    The speed is in parentheses if the peer does only a part of the job.
    """
    usage = measure_program(case.program, size, directory)
    if case.derive_inputs:
        case.derive_inputs(directory)

    speed_cell = ""
    if case.peer:
        peer_directory = directory / files.PEER_OUTPUT_DIRECTORY
        peer_directory.mkdir()
        peer_usage = measure_program(case.peer, size, directory)
        shutil.rmtree(peer_directory)
        speed = f"{peer_usage.duration_s / usage.duration_s:.2g}×"
        speed_cell = speed if case.is_peer_equivalent else f"({speed})"
    return [f"{usage.duration_s:.2f}", f"{usage.peak_memory_mb:.0f}", speed_cell]


def select_cases(title_filters: tuple[str, ...]) -> list[BenchmarkCase]:
    """Return the cases with one of `title_filters` in their title, or all if there is none.

    The cases that they depend on are included without their peers.
    """
    matches = [case for case in CASES if not title_filters or any(text in case.title for text in title_filters)]
    if not matches:
        raise click.UsageError(f"--only must be part of a title, such as dynafill-eval, got {', '.join(title_filters)}")
    prerequisites = {title for case in matches for title in case.prerequisites}
    selected_cases = [case for case in CASES if case in matches or case.title in prerequisites]
    return [case if case in matches else replace(case, peer=None) for case in selected_cases]


@click.command(help=__doc__)
@click.option(
    "--frames",
    "frame_count",
    type=click.IntRange(FRAMES_PER_TRAINING_STEP),
    default=150,
    show_default=True,
    help="The length of the short drive.",
)
@click.option("--only", "title_filters", multiple=True, help="Run the cases with this text in their title.")
@click.option("--skip-large", is_flag=True, help="Run only the short drive.")
@click.option("--keep", "output_directory", type=click.Path(path_type=Path), help="Keep the files in this directory.")
def main(frame_count: int, title_filters: tuple[str, ...], skip_large: bool, output_directory: Path | None) -> None:
    """Print a Markdown table with one row for each case."""
    cases = select_cases(title_filters)
    small_size, large_size = build_input_sizes(frame_count)
    sizes = [small_size] if skip_large else [small_size, large_size]
    with TemporaryDirectory() as temporary_directory:
        root_directory = output_directory or Path(temporary_directory)
        directories = {size: root_directory / f"{size.frame_count}-frames" for size in sizes}
        titles = [""]
        for size, directory in directories.items():
            prepare_directory(directory, size)
            titles += [f"{size.frame_count} frames: s", "MB", "Speed over the peer's"]
        print_table_header([*titles, "Peer"])

        for case in cases:
            cells = [case.title]
            for size, directory in directories.items():
                cells += run_case(case, size, directory)
            print_table_row([*cells, case.peer_description])


if __name__ == "__main__":
    main()
