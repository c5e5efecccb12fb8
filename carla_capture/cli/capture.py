"""The commands that start or use servers: `run`, `doctor` and `serve`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from carla_capture.cli.options import (
    INPUT_FILE,
    OUTPUT_FILE,
    map_option,
    requires_carla_client,
    town_option,
    validate_plot_path,
)
from dynafill.common.commands import ERROR_EXIT_CODE, INTERRUPT_EXIT_CODE
from dynafill.common.formatting import format_count

if TYPE_CHECKING:
    from carla_capture.cli.capture_request import CaptureOptions

STATUS_COLUMN_WIDTH = 4  # of doctor's report
TOPIC_COLUMN_WIDTH = 13

# The options of both `run` and `doctor`. Their names are the fields of `CaptureOptions`.
SERVER_PAIR_OPTIONS = (
    town_option,
    map_option,
    click.option(
        "--sim",
        "simulator_name",
        type=click.Choice(["auto", "carla", "builtin"], case_sensitive=False),
        default="auto",
        help="The simulator. auto, the default, selects CARLA in Docker if there is an NVIDIA GPU.",
    ),
    click.option(
        "--carla",
        "carla_directory",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Start CARLA from this directory, without Docker.",
    ),
    click.option(
        "--allow-network-exposure",
        is_flag=True,
        help="Run even if CARLA's ports cannot be closed to other hosts. Without it, capture stops in that case.",
    ),
    click.option(
        "--gpus",
        metavar="GPU[,GPU]",
        help="The index or UUID of both CARLA servers' GPU, or of each.  [default: CUDA_VISIBLE_DEVICES, or else 0]",
    ),
    click.option("--servers", metavar="HOST:PORT,HOST:PORT", help="Use running servers: with traffic, then without."),
    click.option(
        "--wait",
        "wait_s",
        type=click.FloatRange(0, 1e6),
        metavar="SECONDS",
        help="How long to wait for --servers to respond.  [default: 0 at first, 300 after a failure]",
    ),
    click.option(
        "--server-version", metavar="X.Y.Z", help="Accept servers of this release, although the client's differs."
    ),
    click.option(
        "--sync",
        type=click.Choice(["controls", "pose"]),
        help="What the second ego copies from the first.  [default: controls]",
    ),
    click.option(
        "--size",
        metavar="WIDTH[xHEIGHT]",
        help="The image size in pixels; one number is a square.  [default: 512 on CARLA, 256 on townsim]",
    ),
    click.option("--seed", type=int, help="The random seed of the traffic.  [default: 0]"),
    click.option("--config", "config_path", type=INPUT_FILE, help="A YAML file of settings; options override it."),
)


def add_server_pair_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with `SERVER_PAIR_OPTIONS`."""
    for option in reversed(SERVER_PAIR_OPTIONS):
        command = option(command)
    return command


@click.command("run")
@click.option(
    "--out",
    "output_path",
    type=OUTPUT_FILE,
    help="The recording. Repeating the command resumes it.  [default: <town>.h5]",
)
@click.option("--passes", type=int, help="Covering drives; 8 give every street in every weather.  [default: 1]")
@click.option("--pairs", type=int, help="Repeat the covering drive until there are this many pairs.")
@click.option("--max-frames", type=int, help="Stop early, at this many pairs.")
@click.option("--shard", metavar="K/N", help="Capture one of N independent parts, as an array job. Merge them later.")
@click.option(
    "--ray", "ray_address", metavar="ADDRESS", help="Distribute the work over a Ray cluster; `auto` finds a local one."
)
@click.option(
    "--jobs",
    "job_count",
    type=click.IntRange(1, 100_000),
    help="The number of shards for --ray.  [default: 4 for each that can run at once]",
)
@click.option("--skip-checks", is_flag=True, help="Omit doctor's quick checks, which precede a first capture on CARLA.")
@add_server_pair_options
@requires_carla_client
def run_command(output_path: Path | None, ray_address: str | None, job_count: int | None, **options: Any) -> None:
    """Drives every street of a town, and records it."""
    from carla_capture.cli.capture_request import CaptureOptions

    if job_count and ray_address is None:
        raise click.UsageError("--jobs requires --ray")
    try:
        if ray_address is None:
            _capture_locally(CaptureOptions(**options), output_path)
        else:
            _capture_on_ray(CaptureOptions(**options), output_path, ray_address, job_count)
    except KeyboardInterrupt:
        click.echo("Stopped. What was finished is kept, and the same command resumes.", err=True)
        raise SystemExit(INTERRUPT_EXIT_CODE) from None


def _capture_locally(options: CaptureOptions, output_path: Path | None) -> None:
    from carla_capture.cli.capture_request import parse_capture_options
    from carla_capture.config import validate_keys_have_effect
    from carla_capture.pipeline.capture import run_capture
    from carla_capture.planning.shards import get_default_file_name
    from dynafill.common.formatting import format_coverage
    from dynafill.recording.writer import list_stored_files

    start_time = time.monotonic()
    request = parse_capture_options(options)
    output_path = output_path or Path(get_default_file_name(request.config))
    if output_path.is_symlink():  # joining replaces the file, and must not replace the link
        output_path = output_path.resolve()
    is_resuming = bool(list_stored_files(output_path))
    validate_keys_have_effect(request.config, request.started_simulator, is_resuming=is_resuming)
    summary = run_capture(
        request.config,
        output_path,
        request.opendrive_xml,
        request.create_servers,
        request.expected_simulator,
        skip_checks=options.skip_checks,
    )
    click.echo(
        f"{output_path} has {summary.pair_count} pairs in {format_count(summary.sequence_count, 'sequence')}; "
        f"pass {summary.pass_index + 1} covers {format_coverage(summary.covered_fraction, 1)} of the streets "
        f"({time.monotonic() - start_time:.0f} s)"
    )
    _print_counts("Restarts", summary.restart_counts)
    _print_counts("Dropped pairs", summary.rejection_counts)


def _print_counts(title: str, counts: Counter) -> None:
    if counts:
        entries = [f"{reason} {count}" for reason, count in counts.most_common()]
        click.echo(f"{title}: {', '.join(entries)}")


def _capture_on_ray(options: CaptureOptions, output_path: Path | None, address: str, job_count: int | None) -> None:
    from carla_capture.cli.capture_request import parse_ray_options
    from carla_capture.planning.shards import get_default_file_name

    if not address:
        raise click.UsageError("--ray needs an address, or `auto`")
    request = parse_ray_options(options)

    from carla_capture.pipeline.ray_cluster import run_capture_on_ray  # Ray is optional, and slow to import

    run_capture_on_ray(
        request.config,
        output_path or Path(get_default_file_name(request.config)),
        address=address,
        job_count=job_count,
        opendrive_xml=request.opendrive_xml,
        simulator=options.simulator,
        carla_directory=options.carla_directory,
        allow_network_exposure=options.allow_network_exposure,
        skip_checks=options.skip_checks,
    )


@click.command("doctor")
@add_server_pair_options
@click.option(
    "--frames",
    "frame_count",
    type=click.IntRange(20, 5000),
    default=300,
    show_default=True,
    help="The length of each test drive.",
)
@click.option("--plot", "plot_path", type=OUTPUT_FILE, help="Draw the pair that differs most here, as PNG.")
@requires_carla_client
def doctor_command(frame_count: int, plot_path: Path | None, **options: Any) -> None:
    """Tests two servers with no moving traffic, and reports what to fix."""
    from carla_capture.cli.capture_request import CaptureOptions, parse_capture_options
    from carla_capture.config import validate_keys_have_effect
    from carla_capture.pipeline.diagnostics import run_diagnostics

    validate_plot_path(plot_path)
    request = parse_capture_options(CaptureOptions(**options))
    validate_keys_have_effect(request.config, request.started_simulator)
    findings = run_diagnostics(request.config, request.opendrive_xml, request.create_servers, frame_count, plot_path)
    problem_count = 0
    for finding in findings:
        status = "FIX" if finding.remedy else "ok"
        click.echo(f"{status:<{STATUS_COLUMN_WIDTH}}{finding.topic:<{TOPIC_COLUMN_WIDTH}}{finding.observation}")
        if finding.remedy:
            indent = " " * (STATUS_COLUMN_WIDTH + TOPIC_COLUMN_WIDTH)
            click.echo(f"{indent}→ {finding.remedy}")
            problem_count += 1
    if problem_count:
        click.echo(f"{problem_count} to fix")
        raise SystemExit(ERROR_EXIT_CODE)
    click.echo("Ready to capture")


@click.command("serve")
@click.option(
    "--port",
    type=click.IntRange(1, 65534),
    default=2000,
    show_default=True,
    help="The RPC port. Sensor data uses the next one.",
)
@click.option("--town", default="Town01", show_default=True, help="The initial map.")
@click.option(
    "--seed",
    type=int,
    default=0,
    show_default=True,
    help="The random seed of the scenery. Both servers of a pair need the same.",
)
@click.option(
    "--fault", "fault_specs", multiple=True, metavar="NAME[:CAMERA][@N]", help="For tests; see docs/townsim.md."
)
@click.option(
    "--profile",
    type=click.Choice(["builtin", "carla"]),
    default="builtin",
    show_default=True,
    help="carla adds the faults that imitate a real CARLA server.",
)
@requires_carla_client
def serve_command(port: int, town: str, seed: int, fault_specs: tuple[str, ...], profile: str) -> None:
    """Runs townsim alone, on 127.0.0.1, for any CARLA 0.9.16 client."""
    from carla_capture.townsim.faults.schedule import CARLA_PROFILE_FAULT_TYPES
    from carla_capture.townsim.server.rpc_server import run_server

    if profile == "carla":
        fault_specs += CARLA_PROFILE_FAULT_TYPES
    run_server(port, town, seed, fault_specs)
