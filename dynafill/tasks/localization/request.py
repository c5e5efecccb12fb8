"""The options of a localization run, with their defaults and validation. This module does not import PyTorch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dynafill.common.files import DEFAULT_REMEDY, is_visible, validate_output_path
from dynafill.evaluation.report import METRICS_FILE_NAME
from dynafill.tasks.localization.frame_source import FrameSource
from dynafill.tasks.localization.index.storage import read_all_metadata
from dynafill.tasks.localization.registry import DEFAULT_DESCRIPTOR, normalize_descriptor_name
from dynafill.tasks.localization.removal_names import BuiltinRemoval, normalize_removal_name, validate_removal


class MethodSelection(NamedTuple):
    """The descriptors and the removals to compare. The first of each gives the CSV files and the poses."""

    descriptors: list[str]
    removals: list[str]


@dataclass(frozen=True)
class LocalizationRequest:
    """The inputs, outputs and options of `inference.run_localization`. Creating one validates the output directory."""

    database: FrameSource | None  # None uses the existing contents of `index_directory`
    queries: FrameSource
    index_directory: Path
    output_directory: Path
    methods: MethodSelection
    match_count: int = 5  # written for each query
    recall_radius_m: float = 25.0
    estimate_poses: bool = True
    rerank: bool = True  # where the descriptor has local features
    is_traversal: bool = False  # whether the queries are matched as a sequence
    lookahead: int | None = None  # the future queries that an inpainting model may use; None is the default

    def __post_init__(self) -> None:
        self._validate_output_directory()

    @property
    def is_same_input(self) -> bool:
        """Whether the database and the queries are one file or directory."""
        return self.database is not None and self.database.path.samefile(self.queries.path)

    @property
    def uses_static_database(self) -> bool:
        """Whether a recording's frames are retrieved among its own static frames, which is the paper's protocol."""
        return self.is_same_input and self.queries.sequence.static_scene is not None

    def _validate_output_directory(self) -> None:
        """Raise `DynaFillError` unless the output directory holds only the index, or results for the same queries."""

        def is_protected(entry: Path) -> bool:
            return is_visible(entry) and entry.resolve() != self.index_directory.resolve()

        def is_previous_result() -> bool:
            results = json.loads((self.output_directory / METRICS_FILE_NAME).read_bytes())
            return results["protocol"]["queries_path"] == str(self.queries.path.resolve())

        remedy = DEFAULT_REMEDY
        if self.index_directory.is_dir():
            remedy += f", and add --index {self.index_directory} to reuse the index"
        validate_output_path(
            self.output_directory, is_protected=is_protected, is_previous_result=is_previous_result, remedy=remedy
        )


def select_methods(descriptors: Sequence[str], removals: Sequence[str], stored_index: Path | None) -> MethodSelection:
    """Validate `descriptors` and `removals`, remove duplicates, and apply the defaults to an empty one.

    `stored_index` is the index directory if there is no database, and then supplies the defaults. With a database, the
    removal `none` is always included as the baseline.
    """
    if stored_index is None:
        descriptors = descriptors or [DEFAULT_DESCRIPTOR]
        removals = [*removals, BuiltinRemoval.NONE]
    else:
        stored_descriptor, stored_removal = read_default_methods(stored_index)
        descriptors = descriptors or [stored_descriptor]
        removals = removals or [stored_removal]
    unique_descriptors = list(dict.fromkeys(normalize_descriptor_name(name) for name in descriptors))
    unique_removals = list(dict.fromkeys(normalize_removal_name(name) for name in removals))
    for removal in unique_removals:
        validate_removal(removal)
    return MethodSelection(unique_descriptors, unique_removals)


def read_default_methods(index_directory: Path) -> tuple[str, str]:
    """Return the descriptor and the removal of the index in `index_directory`, or the default where it has several."""
    all_metadata = read_all_metadata(index_directory)
    descriptors = {metadata.descriptor for metadata in all_metadata if metadata.descriptor}
    removals = {metadata.removal for metadata in all_metadata} - {BuiltinRemoval.NONE, BuiltinRemoval.STATIC}
    descriptor = descriptors.pop() if len(descriptors) == 1 else DEFAULT_DESCRIPTOR
    removal = removals.pop() if len(removals) == 1 else BuiltinRemoval.NONE
    return descriptor, removal
