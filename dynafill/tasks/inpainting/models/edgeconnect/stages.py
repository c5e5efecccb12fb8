"""The names of the training stages of `edgeconnect`. The registry imports this module, so it avoids PyTorch."""

from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dynafill.config.training import TrainingConfig


class EdgeConnectStage(StrEnum):
    """The stages in order. The first two have the names of the networks in `EdgeConnectModel`."""

    EDGES = "edges"  # trains the edge generator
    COMPLETION = "completion"  # trains the completion network on ground-truth edges
    JOINT = "joint"  # trains it on generated edges


def is_edgeconnect_stage_usable(_config: "TrainingConfig", stage_name: str) -> bool:
    """Return whether both networks have been trained by the stage `stage_name`."""
    return stage_name != EdgeConnectStage.EDGES
