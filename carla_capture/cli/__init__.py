"""The `carla-capture` command. Each subcommand imports its dependencies when it runs, so that `--help` is fast."""

import os

import click

from carla_capture.cli.capture import doctor_command, run_command, serve_command
from carla_capture.cli.conversion import export_command, import_command, merge_command
from carla_capture.cli.inspection import check_command, info_command, preview_command
from carla_capture.cli.towns import measure_command, plan_command
from dynafill.common.allocator import raise_mmap_threshold
from dynafill.common.commands import DynaFillGroup
from town_graphs import TownError

SUBCOMMANDS = (
    run_command,
    doctor_command,
    serve_command,
    plan_command,
    measure_command,
    info_command,
    check_command,
    preview_command,
    import_command,
    export_command,
    merge_command,
)
MISSING_MODULE_MESSAGES = {
    "ray": "--ray needs Ray on every node: in a clone, `make setup` or `pip install '.[ray]'`",
    "rerun": "--rerun needs the Rerun SDK: `pip install rerun-sdk`, or in a clone `make setup`",
}


@click.group(
    cls=DynaFillGroup,
    commands=SUBCOMMANDS,
    extra_error_types=(TownError,),
    missing_module_messages=MISSING_MODULE_MESSAGES,
)
def main() -> None:
    """Captures paired RGB-D driving data: every frame with traffic, and the same frame without."""
    # Five processes share the cores, and only a single-threaded process can enter a network namespace.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    raise_mmap_threshold()
