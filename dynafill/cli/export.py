"""`dynafill-export`: writes an inpainting model as ONNX."""

from pathlib import Path

import click

from dynafill.cli.options import create_number_list_parser
from dynafill.common.commands import DynaFillCommand
from dynafill.common.files import validate_output_path, write_file_atomically
from dynafill.common.locks import lock_output
from dynafill.common.signals import handle_interrupts
from dynafill.tasks.inpainting.registry import TASK
from dynafill.tasks.registry import MODELS

MAX_SIDE_PX = 4096


def _is_valid_size(sides: tuple[int, ...]) -> bool:
    return len(sides) <= 2 and all(0 < side <= MAX_SIDE_PX for side in sides)


@click.command(cls=DynaFillCommand)
@click.option(
    "--model",
    default=TASK.default_model,
    help=f"A run directory, or a model's name.  [default: the included {TASK.default_model}]",
)
@click.option(
    "--size",
    metavar="WIDTHxHEIGHT",
    default="256x256",
    show_default=True,
    callback=create_number_list_parser(int, "320x192", _is_valid_size),
    help=f"Multiples of the model's stride, up to {MAX_SIDE_PX}. A model works best near the size of its training.",
)
@click.option(
    "--out", "output_path", type=click.Path(dir_okay=False, path_type=Path), default="dynafill.onnx", show_default=True
)
def main(model: str, size: tuple[int, ...], output_path: Path) -> None:
    """Write one step of a model as ONNX, with its state as inputs and outputs."""
    with handle_interrupts(), lock_output(output_path):
        _export_model(model, size, output_path)


def _export_model(model: str, size: tuple[int, ...], output_path: Path) -> None:
    from dynafill.runs.run_directory import resolve_run_directory

    validate_output_path(output_path)
    run_directory = resolve_run_directory(model, MODELS)
    width = size[0]
    height = size[-1]  # A single number selects a square.

    from dynafill.runs.weights import load_network
    from dynafill.tasks.inpainting.models.base import InpaintingModel
    from dynafill.tasks.inpainting.onnx_export import export_onnx

    click.echo(f"Exporting {model}")
    contents = export_onnx(load_network(run_directory, TASK, InpaintingModel), height, width)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_file_atomically(output_path, contents)
    click.echo(f"Wrote {output_path}: {width}×{height} px, {len(contents) / 1e6:.1f} MB")
