"""The progress bar of a run, and its curves and images for TensorBoard."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from dynafill.common.progress import create_progress_bar
from dynafill.training.objective import StepOutput

logger = logging.getLogger(__name__)

LOG_INTERVAL_STEPS = 10
MAX_IMAGE_ROWS = 4
IMAGE_TAG = "input, result, truth"
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
UNBOUNDED_BAR_FORMAT = "{elapsed}{postfix}"


class TrainingLogger:
    """Logs a run into `run_directory`, and discards the events that an earlier process wrote after `first_step`.

    `progress` is the used fraction of the budget, or None if the run has no budget.
    """

    def __init__(self, run_directory: Path, first_step: int, progress: float | None) -> None:
        self._writer = SummaryWriter(run_directory, purge_step=first_step + 1)
        self._loss_text = ""
        self._validation_text = ""
        bar_format = UNBOUNDED_BAR_FORMAT if progress is None else BAR_FORMAT
        self._progress_bar = create_progress_bar(
            total=1, initial=progress or 0, bar_format=bar_format, smoothing=0, miniters=0, delay=0
        )

    def log_compilation_start(self) -> None:
        """Explain why the bar does not move during the first steps."""
        logger.info("Compiling the first steps, which takes minutes unless an earlier run has filled PyTorch's cache.")

    def discard_time_since_refresh(self) -> None:
        """Exclude the time since the bar was last drawn from its elapsed time and from its estimate."""
        self._progress_bar.unpause()

    def log_step(self, stage_name: str, step: int, progress: float, output: StepOutput) -> None:
        """Log the `output` of `step` in the stage `stage_name`, and move the bar to the fraction `progress`."""
        if step % LOG_INTERVAL_STEPS == 0:
            losses = {name: loss.item() for name, loss in output.losses.items()}
            total_loss = sum(losses.values())
            self._write_scalars("loss", losses | {"total": total_loss}, step)
            self._write_scalars("train", {name: float(value) for name, value in output.metrics.items()}, step)
            self._loss_text = f", loss {total_loss:.4f}"
        postfix = f"{stage_name} step {step}{self._loss_text}{self._validation_text}"
        self._progress_bar.set_postfix_str(postfix, refresh=False)
        self._progress_bar.update(progress - self._progress_bar.n)

    def log_validation(self, step: int, scores: Mapping[str, float], summary: str, images: Sequence[Tensor]) -> None:
        """Log the `scores` at `step` and some of the `images` [3, H, W], and show `summary` beside the bar."""
        self._write_scalars("val", scores, step)
        rows = [image for image in images if image.shape == images[0].shape]
        self._writer.add_image(IMAGE_TAG, torch.cat(rows[:MAX_IMAGE_ROWS], dim=1).clamp(0, 1), step)
        self._validation_text = f", validation {summary}"

    def log_stage_end(self, message: str) -> None:
        """Log `message`, and remove the stage's validation scores from the bar."""
        logger.info(message)
        self._validation_text = ""

    def close(self) -> None:
        """Close the progress bar, and flush the events."""
        self._progress_bar.close()
        self._writer.close()

    def _write_scalars(self, group_name: str, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{group_name}/{name}", value, step)
