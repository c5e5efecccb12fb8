"""The ablations of the paper's Table III. This module does not import PyTorch."""

from typing import NamedTuple


class AblationFlags(NamedTuple):
    """The columns of Table III."""

    joint_training: bool = False
    teacher_forcing: bool = False
    refinement: bool = False
    adversarial_loss: bool = False
    perceptual_loss: bool = False


ABLATIONS = {  # Each row enables one more column.
    "A": AblationFlags(),
    "B": AblationFlags(joint_training=True),
    "C": AblationFlags(joint_training=True, teacher_forcing=True),
    "D": AblationFlags(joint_training=True, teacher_forcing=True, refinement=True),
    "E": AblationFlags(joint_training=True, teacher_forcing=True, refinement=True, adversarial_loss=True),
    "F": AblationFlags(
        joint_training=True, teacher_forcing=True, refinement=True, adversarial_loss=True, perceptual_loss=True
    ),
}
