"""The commands that convert and join recordings."""

from enum import StrEnum
from pathlib import Path

import click

from carla_capture.cli.options import OUTPUT_FILE

RECORDING_PATH = click.Path(path_type=Path)  # The reader explains why a file is missing.


class ExportFormat(StrEnum):
    """The values of `export --format`."""

    DYNAFILL = "dynafill"
    TUM = "tum"
    COLMAP = "colmap"
    NERFSTUDIO = "nerfstudio"
    KITTI = "kitti"


@click.command("import")
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", "output_path", type=OUTPUT_FILE, required=True, help="The new recording.")
@click.option("--town", help="Where it was driven. The published training split is Town01, and validation Town02.")
@click.option("--carla-version", metavar="0.9.N", help="The labels are this release's tags, not the 13 classes.")
@click.option("--skip-incomplete", is_flag=True, help="Skip frames that lack a file or a pose.")
@click.option(
    "--bit-depth",
    type=click.IntRange(8, 16),
    metavar="N",
    help="The bits that 16-bit color images use.  [default: found from their values]",
)
def import_command(
    directory: Path,
    output_path: Path,
    town: str | None,
    carla_version: str | None,
    skip_incomplete: bool,
    bit_depth: int | None,
) -> None:
    """Creates a recording from a split of the DynaFill dataset."""
    from carla_capture.recording_tools.dataset_import import import_dataset
    from dynafill.recording.labels import parse_release
    from dynafill.recording.schema import UNKNOWN
    from town_graphs.catalogue import normalize_town_name

    release = parse_release(carla_version or "")
    if carla_version and release is None:
        raise click.UsageError(f"--carla-version must be a release such as 0.9.15, got {carla_version!r}")
    import_dataset(directory, output_path, normalize_town_name(town or UNKNOWN), release, skip_incomplete, bit_depth)


@click.command("export")
@click.argument("path", metavar="RECORDING", type=RECORDING_PATH)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The new directory.",
)
@click.option(
    "--format",
    "export_format",
    type=click.Choice([export_format.value for export_format in ExportFormat], case_sensitive=False),
    default=ExportFormat.DYNAFILL.value,
    show_default=True,
)
@click.option(
    "--world",
    type=click.Choice(["dynamic", "static"], case_sensitive=False),
    help="Write only the world with or without traffic.  [default: both; dynamic for kitti]",
)
@click.option(
    "--sequence",
    "requested_indices",
    type=click.IntRange(0),
    multiple=True,
    metavar="N",
    help="Write only this sequence, counted from 0. May be repeated.  [default: all]",
)
@click.option("--depth-scale", type=float, help="For tum: units per meter. TUM's own is 5000.  [default: 256]")
def export_command(
    path: Path,
    output_directory: Path,
    export_format: str,
    world: str | None,
    requested_indices: tuple[int, ...],
    depth_scale: float | None,
) -> None:
    """Writes a recording as the DynaFill dataset, TUM RGB-D, COLMAP, nerfstudio or KITTI depth completion."""
    from carla_capture.recording_tools.dataset_export import export_dynafill_dataset
    from carla_capture.recording_tools.export_selection import WorldSequence, select_sequence_indices
    from carla_capture.recording_tools.scene_export import COLMAP_LAYOUT, NERFSTUDIO_LAYOUT, export_scenes
    from carla_capture.recording_tools.tum_export import export_tum_dataset
    from dynafill.datasets.frame_sequence import KITTI_DEPTH_SCALE
    from dynafill.recording import Recording

    _validate_depth_scale(depth_scale, export_format)
    worlds = _select_worlds(world, export_format)
    with Recording(path) as recording:
        sequence_indices = select_sequence_indices(recording, requested_indices)
        sequences = [WorldSequence(recording, index, name) for index in sequence_indices for name in worlds]
        _print_unjoined_parts([path])
        match export_format:
            case ExportFormat.DYNAFILL:
                export_dynafill_dataset(recording, sequence_indices, output_directory)
            case ExportFormat.TUM:
                # TUM's own scale of 5000 ends at 13 m, only a few car lengths ahead.
                export_tum_dataset(sequences, output_directory, depth_scale or KITTI_DEPTH_SCALE)
            case ExportFormat.COLMAP:
                export_scenes(sequences, output_directory, COLMAP_LAYOUT)
            case ExportFormat.NERFSTUDIO:
                export_scenes(sequences, output_directory, NERFSTUDIO_LAYOUT)
            case ExportFormat.KITTI:
                from carla_capture.recording_tools.kitti_export import export_kitti_dataset  # This loads every reader.

                export_kitti_dataset(sequences, output_directory)


@click.command("merge")
@click.argument("paths", metavar="RECORDING...", type=RECORDING_PATH, nargs=-1, required=True)
@click.option("--out", "output_path", type=OUTPUT_FILE, required=True, help="The new recording.")
def merge_command(paths: tuple[Path, ...], output_path: Path) -> None:
    """Joins recordings that have the same camera and simulator."""
    from carla_capture.recording_tools.merge import merge_recordings

    _print_unjoined_parts(list(paths))
    merge_recordings(list(paths), output_path)


def _select_worlds(world: str | None, export_format: str) -> tuple[str, ...]:
    from dynafill.recording.schema import WORLDS

    if world is None:
        # KITTI's layout is one data set, whose validation drives must not have a twin among the training drives.
        return ("dynamic",) if export_format == ExportFormat.KITTI else WORLDS
    if export_format == ExportFormat.DYNAFILL:
        raise click.UsageError(f"--world {world} requires another --format: the layout of dynafill holds both worlds")
    return (world,)


def _validate_depth_scale(depth_scale: float | None, export_format: str) -> None:
    from dynafill.io.images import MAX_DEPTH_UNITS

    if depth_scale is None:
        return
    if export_format != ExportFormat.TUM:
        raise click.UsageError(f"--depth-scale requires --format tum, got --format {export_format}")
    if not 1 <= depth_scale <= MAX_DEPTH_UNITS:
        raise click.UsageError(f"--depth-scale must be from 1 to {MAX_DEPTH_UNITS}, got {depth_scale:g}")


def _print_unjoined_parts(paths: list[Path]) -> None:
    """Name the sequences that an unfinished capture has not yet added to one of the recordings at `paths`."""
    from dynafill.recording.schema import get_parts_directory

    for path in paths:
        if path.is_file() and get_parts_directory(path).exists():
            click.echo(f"Left out {get_parts_directory(path)}: that capture has not finished")
