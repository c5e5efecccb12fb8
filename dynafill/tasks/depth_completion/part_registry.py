"""The parts by name, in the order in which they run. Importing this module does not load PyTorch."""

from collections.abc import Mapping
from typing import NamedTuple

PACKAGE = "dynafill.tasks.depth_completion.parts"
INPUT_CONFIDENCE = "input-confidence"  # the only part that precedes the backbone


class PartSpec(NamedTuple):
    """What generic code needs to know about a part."""

    part_class: str  # "module:Class"; a `RefinementPart`, except for `INPUT_CONFIDENCE`
    losses: Mapping[str, float] = {}  # the losses that train it, with the weights that apply unless `losses` has them
    needs_rgb: bool = True
    reads_intrinsics: bool = False


PARTS = {
    INPUT_CONFIDENCE: PartSpec(f"{PACKAGE}.input_confidence:InputConfidence", needs_rgb=False),
    "graph": PartSpec(f"{PACKAGE}.graph:GraphPropagation", reads_intrinsics=True),
    "normals": PartSpec(f"{PACKAGE}.normals:NormalPathway", {"normals": 0.5}),
    "semantics": PartSpec(f"{PACKAGE}.semantics:SemanticBranch", {"semantics": 0.5}),
    "second-stage": PartSpec(f"{PACKAGE}.second_stage:SecondStage"),
    "two-surfaces": PartSpec(f"{PACKAGE}.two_surfaces:TwoSurfaces", {"surfaces": 0.25}, needs_rgb=False),
    "uncertainty": PartSpec(f"{PACKAGE}.uncertainty:OutputUncertainty", {"uncertainty": 0.1}, needs_rgb=False),
}
