"""The option types, options and output helpers that several commands share."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from dynafill.evaluation.metric_columns import MetricColumn
from dynafill.geometry.pose_conventions import POSE_CONVENTIONS
from dynafill.sensors.registry import describe_sensor_examples
from dynafill.tasks.segmentation.object_classes import INSTANCE_SEGMENTER, normalize_class_names
from dynafill.tasks.segmentation.registry import DEFAULT_SEGMENTER, SEGMENTER_NAMES

if TYPE_CHECKING:
    import numpy as np

    from dynafill.datasets.frame_sequence import FrameSequence
    from dynafill.tasks.requests import MaskGenerator, MaskPredictor
    from dynafill.tasks.segmentation.mask_source import MaskClasses, MaskedSequence

type CommandFunction = Callable[..., None]
type OptionDecorator = Callable[[CommandFunction], CommandFunction]
type IntrinsicsValues = tuple[float, float, float, float]  # fx, fy, cx and cy in pixels

PATH_TYPE = click.Path(path_type=Path)
DIRECTORY_TYPE = click.Path(file_okay=False, path_type=Path)
EXISTING_PATH_TYPE = click.Path(exists=True, path_type=Path)
EXISTING_FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)

NUMBER_SEPARATOR_PATTERN = r"[\s,x×]+"
TABLE_CELL_WIDTH = 13
MAX_LOOKAHEAD = 300  # frames

sensor_option = click.option(
    "--sensor", help=f"The depth sensor to simulate: {describe_sensor_examples()}.  [default: the data's own]"
)


class FiniteFloatRange(click.FloatRange):
    """A `click.FloatRange` that rejects NaN, which passes the comparisons of a plain range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Return `value` as a float, for the parameter `param` in the context `ctx`."""
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"it must be a number, got {value}", param, ctx)
        return number


def create_number_list_parser[NumberT: (int, float)](
    number_type: type[NumberT], example: str, is_valid: Callable[[tuple[NumberT, ...]], bool]
) -> Callable[[click.Context, click.Parameter, str | None], tuple[NumberT, ...] | None]:
    """Return an option callback that parses finite numbers of `number_type`, as in `example`, which pass `is_valid`."""

    def parse_number_list(
        _context: click.Context, _parameter: click.Parameter, text: str | None
    ) -> tuple[NumberT, ...] | None:
        if text is None:
            return None
        error = click.BadParameter(f"expected a value like {example}, got {text!r}")
        try:
            numbers = tuple(number_type(word) for word in re.split(NUMBER_SEPARATOR_PATTERN, text.strip(" ,[]()")))
            are_finite = all(math.isfinite(number) for number in numbers)
        except (ValueError, OverflowError):
            raise error from None
        if not are_finite or not is_valid(numbers):
            raise error
        return numbers

    return parse_number_list


def format_alternatives(names: Iterable[str]) -> str:
    """Return `names` as a phrase for a help text, such as "a, b or c"."""
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} or {last_name}" if leading_names else last_name


def masks_option(name: str, help_text: str) -> OptionDecorator:
    """Return the option `name` with `help_text`, whose value is a segmenter's name or an existing path."""
    return click.option(name, metavar="PATH", callback=_parse_masks, help=help_text)


def invert_masks_option(masks_name: str) -> OptionDecorator:
    """Return the flags that state the polarity of the option `--<masks_name>`. Neither gives None."""
    return click.option(
        f"--invert-{masks_name}/--no-invert-{masks_name}",
        default=None,
        help=f"Remove what is black in --{masks_name}, as COLMAP does, or what is white.  "
        "[default: found from the masks]",
    )


def poses_option(name: str, help_text: str) -> OptionDecorator:
    """Return the option `name` with `help_text`, whose value is a trajectory file or a directory of pose files."""
    return click.option(name, type=EXISTING_PATH_TYPE, help=help_text)


def pose_convention_option(name: str, help_text: str) -> OptionDecorator:
    """Return the option `name` with `help_text`, whose value is one of `POSE_CONVENTIONS`."""
    return click.option(name, type=click.Choice(POSE_CONVENTIONS), help=help_text)


def intrinsics_option(name: str, help_text: str) -> OptionDecorator:
    """Return the option `name` with `help_text`, whose value is `IntrinsicsValues`."""
    parse_intrinsics = create_number_list_parser(float, "525,525,319.5,239.5", _are_valid_intrinsics)
    return click.option(name, metavar="FX,FY,CX,CY", callback=parse_intrinsics, help=help_text)


def _parse_masks(context: click.Context, parameter: click.Parameter, text: str | None) -> str | Path | None:
    if text is None or (text in SEGMENTER_NAMES and not Path(text).exists()):
        return text
    EXISTING_PATH_TYPE.convert(text, parameter, context)
    return Path(text)


def _parse_mask_classes(context: click.Context, parameter: click.Parameter, text: str | None) -> "MaskClasses | None":
    if text is not None and text.lstrip()[:1].isalpha():
        return normalize_class_names(text.split(","))
    parse_class_ids = create_number_list_parser(int, "4,10 or person,car", lambda class_ids: min(class_ids) >= 0)
    return parse_class_ids(context, parameter, text)


def _are_valid_intrinsics(values: tuple[float, ...]) -> bool:
    match values:
        case (fx, fy, _, _):
            return min(fx, fy) >= 1
    return False


class SequenceOptions(NamedTuple):
    """The options that describe an input sequence. Each field is named after its option."""

    masks: str | Path | None = None
    mask_classes: "MaskClasses | None" = None
    poses: Path | None = None
    depth_scale: float | None = None
    intrinsics: IntrinsicsValues | None = None
    invert_masks: bool | None = None
    pose_convention: str | None = None
    bit_depth: int | None = None
    assume_aligned_depth: bool | None = None

    def list_used_options(self) -> list[str]:
        """Return the options that are set, such as "--depth-scale"."""
        options = []
        for name, value in self._asdict().items():
            if value is not None:
                prefix = "--no-" if value is False else "--"
                options.append(prefix + name.replace("_", "-"))
        return options


_SEQUENCE_OPTION_DECORATORS = (
    masks_option(
        "--masks",
        "A directory or a video of masks, one mask, or a segmenter: "
        f"{format_alternatives([*SEGMENTER_NAMES, 'a run'])}.  [default: the input's own, or {DEFAULT_SEGMENTER}]",
    ),
    click.option(
        "--mask-classes",
        metavar="LIST",
        callback=_parse_mask_classes,
        help=f"The classes to remove: COCO's names for {INSTANCE_SEGMENTER}, such as person,dog, "
        "or ids if the masks hold labels.",
    ),
    invert_masks_option("masks"),
    poses_option("--poses", "A trajectory file, or a directory of pose files.  [default: the input's own]"),
    pose_convention_option(
        "--pose-convention",
        "The camera axes and direction of the poses; -inverse is world-to-camera.  [default: found from the images]",
    ),
    click.option("--depth-scale", type=FiniteFloatRange(1e-6, 1e9), metavar="N", help="Depth units per meter."),
    intrinsics_option("--intrinsics", "In pixels, as in OpenCV."),
    click.option(
        "--bit-depth",
        type=click.IntRange(8, 16),
        metavar="N",
        help="The bits that 16-bit color images use.  [default: found from their values]",
    ),
    click.option(
        "--assume-aligned-depth", is_flag=True, default=None, help="Do not compare the depth's edges with the images."
    ),
)


def add_sequence_options(function: CommandFunction) -> CommandFunction:
    """Add the options of `SequenceOptions` to the command `function`, which receives them as `sequence_options`."""

    @functools.wraps(function)
    def collect_sequence_options(**options: Any) -> None:
        values = {name: options.pop(name) for name in SequenceOptions._fields}
        function(sequence_options=SequenceOptions(**values), **options)

    decorated_function: CommandFunction = collect_sequence_options
    for add_option in reversed(_SEQUENCE_OPTION_DECORATORS):
        decorated_function = add_option(decorated_function)
    return decorated_function


def build_camera_matrix(intrinsics: IntrinsicsValues | None) -> "np.ndarray | None":
    """Return the matrix [3, 3] of the option value `intrinsics`, or None if it is not set."""
    from dynafill.geometry.camera import build_intrinsics

    return build_intrinsics(*intrinsics) if intrinsics else None


def open_input_sequence(
    path: Path,
    sequence_options: SequenceOptions,
    default_intrinsics: IntrinsicsValues | None = None,
    selection: slice = slice(None),
    default_segmenter: str = DEFAULT_SEGMENTER,
) -> "MaskedSequence":
    """Open the `selection` of frames at `path` with `sequence_options`, which override `default_intrinsics`.

    The intrinsics of the input override `default_intrinsics` too. `default_segmenter` applies if neither has masks.
    """
    from dynafill.tasks.segmentation.mask_source import open_masked_sequence

    return open_masked_sequence(
        path,
        masks=sequence_options.masks,
        mask_classes=sequence_options.mask_classes,
        default_segmenter=default_segmenter,
        invert_masks=sequence_options.invert_masks,
        pose_path=sequence_options.poses,
        pose_convention=sequence_options.pose_convention,
        depth_scale=sequence_options.depth_scale,
        bit_depth=sequence_options.bit_depth,
        assume_aligned_depth=bool(sequence_options.assume_aligned_depth),
        intrinsics=build_camera_matrix(sequence_options.intrinsics),
        default_intrinsics=build_camera_matrix(default_intrinsics),
        selection=selection,
    )


def open_validated_sequence(
    path: Path, sequence_options: SequenceOptions, selection: slice = slice(None)
) -> "MaskedSequence":
    """Open the `selection` of frames at `path`, and reject those of `sequence_options` that would have no effect."""
    masked_sequence = open_input_sequence(path, sequence_options, selection=selection)
    validate_mask_classes(masked_sequence.sequence)
    if sequence_options.poses and masked_sequence.sequence.intrinsics is None:
        raise click.UsageError(f"--poses needs --intrinsics, because {path} has no intrinsics")
    if sequence_options.bit_depth and masked_sequence.sequence.stated_bit_depth is None:
        raise click.UsageError(f"--bit-depth has no effect, because {path} has no 16-bit color images")
    if sequence_options.assume_aligned_depth and not masked_sequence.sequence.has_depth:
        raise click.UsageError(f"--assume-aligned-depth has no effect, because {path} has no depth")
    return masked_sequence


def validate_mask_classes(*sequences: "FrameSequence") -> None:
    """Reject ids in --mask-classes unless one of `sequences` has stored masks."""
    if sequences[0].mask_classes and not any(sequence.has_masks for sequence in sequences):
        raise click.UsageError(
            "--mask-classes selects labels in --masks, which is missing: for automatic masks, give names such as person"
        )


def load_mask_predictor(segmenter_name: str | Path | None) -> "MaskPredictor | None":
    """Return the mask function of the segmenter or run `segmenter_name`, or None if that is None."""
    if segmenter_name is None:
        return None
    from dynafill.tasks.segmentation.predictor import Segmenter

    return Segmenter.load(segmenter_name).mask


def load_mask_generator(masked_sequence: "MaskedSequence") -> "MaskGenerator | None":
    """Return the function that computes the masks of `masked_sequence`, or None if it has its own."""
    if masked_sequence.segmenter_name is None:
        return None
    from dynafill.tasks.segmentation.mask_generation import create_mask_generator

    return create_mask_generator(masked_sequence.segmenter_name)


def echo_metric_table(scores_by_method: Mapping[str, Mapping[str, float]], columns: Sequence[MetricColumn]) -> None:
    """Print a row for each method of `scores_by_method`, with those of `columns` in which some method has a score."""
    columns = [column for column in columns if any(column.key in scores for scores in scores_by_method.values())]
    if not columns:
        return
    name_width = max(len(method_name) for method_name in scores_by_method)
    click.echo(" " * name_width + _format_table_cells(column.title for column in columns))
    for method_name, scores in scores_by_method.items():
        cells = [column.format_value(scores[column.key]) if column.key in scores else "-" for column in columns]
        click.echo(method_name.ljust(name_width) + _format_table_cells(cells))


def _format_table_cells(cells: Iterable[str]) -> str:
    return "".join(cell.rjust(TABLE_CELL_WIDTH) for cell in cells)
