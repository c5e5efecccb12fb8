"""Validates the options of `dynafill-localize`, and opens its inputs."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from dynafill.cli.options import (
    IntrinsicsValues,
    SequenceOptions,
    open_input_sequence,
    validate_mask_classes,
)
from dynafill.common.errors import DynaFillError
from dynafill.tasks.inpainting.registry import TASK as INPAINTING_TASK
from dynafill.tasks.localization.registry import DEFAULT_DESCRIPTOR, has_local_features
from dynafill.tasks.localization.removal_names import BuiltinRemoval, get_removal_model
from dynafill.tasks.segmentation.registry import DEFAULT_SEGMENTER

if TYPE_CHECKING:
    from dynafill.tasks.localization.frame_source import FrameSource
    from dynafill.tasks.localization.request import LocalizationRequest

DEFAULT_INDEX_NAME = "index"
# The readers' errors name the options of the database. These are their equivalents for the queries.
QUERY_OPTION_NAMES = {
    "invert-masks": "invert-query-masks",
    "--pose-convention": "--query-pose-convention",
    "--masks": "--query-masks",
    "--poses": "--query-poses",
    "--intrinsics": "--query-intrinsics",
}


@dataclass(frozen=True)
class LocalizationOptions:
    """The options of `dynafill-localize`, as click parses them."""

    database_path: Path | None
    queries_path: Path
    output_directory: Path
    index_directory: Path | None
    descriptors: tuple[str, ...]
    inpaint: bool
    removals: tuple[str, ...]
    match_count: int
    recall_radius_m: float
    estimate_poses: bool
    skip_reranking: bool
    is_traversal: bool
    lookahead: int | None
    database_step: int
    query_step: int
    sequence_options: SequenceOptions  # describe the database
    query_masks: str | Path | None
    invert_query_masks: bool | None
    query_poses: Path | None
    query_pose_convention: str | None
    query_intrinsics: IntrinsicsValues | None


def build_localization_request(options: LocalizationOptions) -> "LocalizationRequest":
    """Validate `options` and open the inputs, without loading PyTorch."""
    from dynafill.tasks.localization.index.storage import find_default_segmenter
    from dynafill.tasks.localization.request import LocalizationRequest, select_methods

    if options.database_path is None and options.index_directory is None:
        raise click.UsageError("--database or --index is required")
    removals = (INPAINTING_TASK.default_model, *options.removals) if options.inpaint else options.removals
    stored_index = options.index_directory if options.database_path is None else None
    methods = select_methods(options.descriptors, removals, stored_index)
    index_directory = options.index_directory or options.output_directory / DEFAULT_INDEX_NAME
    # An index keeps its segmenter, and the same classes of objects must be removed from the queries.
    database, queries = _open_sources(options, find_default_segmenter(index_directory, methods.removals))
    request = LocalizationRequest(
        database=database,
        queries=queries,
        index_directory=index_directory,
        output_directory=options.output_directory,
        methods=methods,
        match_count=options.match_count,
        recall_radius_m=options.recall_radius_m,
        estimate_poses=options.estimate_poses,
        rerank=not options.skip_reranking,
        is_traversal=options.is_traversal,
        lookahead=options.lookahead,
    )
    _validate_source_options(options, request)
    _validate_pose_options(options, request)
    _validate_matching_options(options, request)
    return request


def _validate_source_options(options: LocalizationOptions, request: "LocalizationRequest") -> None:
    """Reject the options for depth and masks that have no effect on `request`."""
    from dynafill.tasks.segmentation.mask_source import find_segmenter_name

    sources = [source for source in (request.database, request.queries) if source is not None]
    if options.sequence_options.depth_scale and not any(source.sequence.has_depth for source in sources):
        raise click.UsageError("--depth-scale has no effect, because no input has depth")
    if options.sequence_options.assume_aligned_depth and not any(source.sequence.has_depth for source in sources):
        raise click.UsageError("--assume-aligned-depth has no effect, because no input has depth")
    if options.sequence_options.bit_depth and not any(source.sequence.stated_bit_depth for source in sources):
        raise click.UsageError("--bit-depth has no effect, because no input has 16-bit color images")
    # Mask files have an effect without a removal, because the report scores the heavily masked queries separately.
    if set(request.methods.removals) <= {BuiltinRemoval.NONE, BuiltinRemoval.STATIC}:
        for option, masks in {"--masks": options.sequence_options.masks, "--query-masks": options.query_masks}.items():
            if find_segmenter_name(masks):
                raise click.UsageError(f"{option} {masks} has no effect without --inpaint or --removal")
        if any(isinstance(value, str) for value in options.sequence_options.mask_classes or ()):
            raise click.UsageError("class names in --mask-classes have no effect without --inpaint or --removal")


def _validate_pose_options(options: LocalizationOptions, request: "LocalizationRequest") -> None:
    """Reject the options for scoring and pose estimation that have no effect on `request`."""
    has_depth, has_poses = _inspect_database(request)
    has_model = any(get_removal_model(removal) for removal in request.methods.removals)
    if _is_option_set("recall_radius_m") and not (has_poses and request.queries.sequence.has_poses):
        raise click.UsageError("--radius has no effect unless both the database and the queries have poses")
    if _is_option_set("estimate_poses") and options.estimate_poses and not has_depth:
        raise click.UsageError("--refine has no effect, because the database has no depth")
    # Each of these options is required if the file of the queries that it overrides is invalid.
    if options.query_poses and not has_poses and not has_model:
        with suppress(DynaFillError):
            _open_sources(replace(options, query_poses=None, query_pose_convention=None))
            raise click.UsageError("--query-poses has no effect without poses of the database or an inpainting model")
    if options.query_intrinsics and not (has_depth and options.estimate_poses) and not has_model:
        with suppress(DynaFillError):
            _open_sources(replace(options, query_intrinsics=None))
            raise click.UsageError("--query-intrinsics has no effect without pose estimation or an inpainting model")


def _validate_matching_options(options: LocalizationOptions, request: "LocalizationRequest") -> None:
    """Reject the options for inpainting and ranking that have no effect on `request`."""
    if options.lookahead is not None and not any(get_removal_model(name) for name in request.methods.removals):
        raise click.UsageError("--lookahead has no effect without --inpaint or a model in --removal")
    if options.skip_reranking and not any(has_local_features(name) for name in request.methods.descriptors):
        raise click.UsageError(f"--no-rerank has no effect, because only {DEFAULT_DESCRIPTOR} has local features")
    if options.is_traversal and len(request.queries.labels) < 2:
        raise click.UsageError("--sequence has no effect, because there is only one query")


def _inspect_database(request: "LocalizationRequest") -> tuple[bool, bool]:
    """Return whether the database of `request`, or else its stored index, has depth, and whether it has poses."""
    if request.database is not None:
        return request.database.sequence.has_depth, request.database.sequence.has_poses
    from dynafill.tasks.localization.index.database import open_frame_caches

    (cache,) = open_frame_caches(request.methods.removals[:1], request.index_directory).values()
    with closing(cache):
        return cache.has_depth, cache.has_poses


def _is_option_set(parameter_name: str) -> bool:
    return click.get_current_context().get_parameter_source(parameter_name) is not ParameterSource.DEFAULT


def _open_sources(
    options: LocalizationOptions, default_segmenter: str = DEFAULT_SEGMENTER
) -> tuple["FrameSource | None", "FrameSource"]:
    """Return the database, if there is one, and the queries. `default_segmenter` is for those without masks."""
    from dynafill.tasks.localization.frame_source import FrameSource
    from dynafill.tasks.segmentation.mask_source import find_segmenter_name

    database_options = options.sequence_options
    segmenter_name = find_segmenter_name(database_options.masks)
    database = None
    if options.database_path is not None:
        database_input = open_input_sequence(
            options.database_path, database_options, default_segmenter=default_segmenter
        )
        database = FrameSource(options.database_path, *database_input, options.database_step)
    elif options.database_step > 1 or database_options.poses or (database_options.masks and not segmenter_name):
        raise click.UsageError("--database-step, --poses and mask files in --masks need --database, which is missing")
    elif database_options.invert_masks is not None or database_options.pose_convention:
        raise click.UsageError("--invert-masks and --pose-convention need --database, which is missing")

    query_options = _build_query_options(options, segmenter_name)
    try:
        query_input = open_input_sequence(
            options.queries_path, query_options, database_options.intrinsics, default_segmenter=default_segmenter
        )
    except DynaFillError as error:
        message = str(error)
        for database_name, query_name in QUERY_OPTION_NAMES.items():
            message = message.replace(database_name, query_name)
        raise DynaFillError(message) from error
    queries = FrameSource(options.queries_path, *query_input, options.query_step)
    validate_mask_classes(*(source.sequence for source in (database, queries) if source is not None))
    return database, queries


def _build_query_options(options: LocalizationOptions, segmenter_name: str | None) -> SequenceOptions:
    """Other queries than the database itself inherit only its `segmenter_name`, --mask-classes and --depth-scale."""
    database_options = options.sequence_options
    is_same_input = options.database_path is not None and options.database_path.samefile(options.queries_path)
    inherited_options = database_options if is_same_input else SequenceOptions(masks=segmenter_name)

    # The polarity and the convention describe particular files, so they are inherited only together with those.
    invert_masks = options.invert_query_masks
    if invert_masks is None and not options.query_masks:
        invert_masks = inherited_options.invert_masks
    pose_convention = options.query_pose_convention
    if pose_convention is None and not options.query_poses:
        pose_convention = inherited_options.pose_convention
    return database_options._replace(
        masks=options.query_masks or inherited_options.masks,
        invert_masks=invert_masks,
        poses=options.query_poses or inherited_options.poses,
        pose_convention=pose_convention,
        intrinsics=options.query_intrinsics or inherited_options.intrinsics,
    )
