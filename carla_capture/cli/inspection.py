"""The commands that inspect a recording."""

import os
import shlex
from pathlib import Path

import click

recording_argument = click.argument("path", metavar="RECORDING", type=click.Path(path_type=Path))


@click.command("info")
@recording_argument
def info_command(path: Path) -> None:
    """Summarizes a recording."""
    from carla_capture.recording_tools.summary import summarize_recording
    from dynafill.recording import Recording

    with Recording(path) as recording:
        summary = summarize_recording(recording)
    for label, text in summary.items():
        click.echo(f"{label:<10} {text}")


@click.command("check")
@recording_argument
def check_command(path: Path) -> None:
    """Reads every frame of a recording, and lists its defects."""
    from carla_capture.validation.recording_checks import validate_recording
    from dynafill.common.formatting import format_ranges
    from dynafill.recording import Recording

    with Recording(path) as recording:
        frames_by_defect = validate_recording(recording)
        pair_count = len(recording)

    invalid_frames = set()
    for defect, frame_indices in frames_by_defect.items():
        click.echo(f"{defect}: frames {format_ranges(frame_indices)}")
        invalid_frames.update(frame_indices)
    if invalid_frames:
        raise click.ClickException(f"{len(invalid_frames)} of the {pair_count} pairs in {path} are invalid")
    click.echo(f"All {pair_count} pairs in {path} are valid")


@click.command("preview")
@recording_argument
@click.option(
    "--out", "output_directory", type=click.Path(file_okay=False, path_type=Path), help="[default: <recording>-preview]"
)
@click.option(
    "--max-frames",
    type=click.IntRange(1),
    default=1200,
    show_default=True,
    help="The maximum length of the video and of scene.rrd.",
)
@click.option("--rerun", "use_rerun", is_flag=True, help="Also write scene.rrd, a 3D scene for the Rerun viewer.")
def preview_command(path: Path, output_directory: Path | None, max_frames: int, use_rerun: bool) -> None:
    """Creates a contact sheet, a video and a coverage map."""
    from carla_capture.recording_tools.preview import RERUN_FILE_NAME, write_preview
    from dynafill.recording import Recording

    if use_rerun:
        os.environ["RERUN"] = "on"  # With `off`, the SDK would write nothing.
        os.environ.setdefault("RUST_LOG", "off")  # Its log repeats the errors that it raises.
    with Recording(path) as recording:
        output_directory = output_directory or path.with_name(f"{path.stem}-preview")
        *file_names, last_file_name = write_preview(recording, output_directory, max_frames, use_rerun)
    click.echo(f"Wrote {', '.join(file_names)} and {last_file_name} to {output_directory}")
    if use_rerun:
        click.echo(f"To view the scene: {shlex.join(['rerun', str(output_directory / RERUN_FILE_NAME)])}")
