"""The names of the training stages of `paper`. The registry imports this module, so it does not import PyTorch."""

from enum import StrEnum
from typing import TYPE_CHECKING

from dynafill.tasks.inpainting.models.paper.ablations import ABLATIONS

if TYPE_CHECKING:
    from dynafill.config.training import TrainingConfig


class PaperStage(StrEnum):
    """The stages in order. Each of the first three trains the attribute of `PaperModel` with its name."""

    COARSE = "coarse"
    DEPTH = "depth"
    REFINE = "refine"
    JOINT = "joint"


def is_paper_stage_usable(config: "TrainingConfig", stage_name: str) -> bool:
    """Return whether all networks of the ablation in `config` have been trained by the stage `stage_name`."""
    if stage_name == PaperStage.DEPTH:
        return not ABLATIONS[config.ablation].refinement
    return stage_name != PaperStage.COARSE
