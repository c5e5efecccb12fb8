"""The training loop: one stage after another, with validation, early stopping and checkpoints."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from dynafill.common.errors import DynaFillError
from dynafill.config.training import TrainingConfig
from dynafill.runs.run_directory import CHECKPOINT_FILE_NAME, SNAPSHOTS_DIRECTORY_NAME, format_resume_command
from dynafill.runs.weights import ModelMetadata, write_weights
from dynafill.training.checkpoints import Checkpoint, save_checkpoint
from dynafill.training.data import TrainingData
from dynafill.training.data_loading import BatchLoader, MicroBatch
from dynafill.training.distributed import average_across_processes, run_in_first_process
from dynafill.training.fabric import Fabric
from dynafill.training.interrupts import InterruptFlag
from dynafill.training.logger import LOG_INTERVAL_STEPS, TrainingLogger
from dynafill.training.objective import Objective
from dynafill.training.optimizer_step import OptimizerStep
from dynafill.training.state import TrainingState

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_MINUTES = 10  # between validations, which may be hours apart


class Trainer:
    """Trains `objective` on `data` into `run_directory`. Every process of `fabric` runs one, and the first writes.

    `data` must have been moved to the device of `fabric`.
    """

    def __init__(
        self, objective: Objective, config: TrainingConfig, data: TrainingData, run_directory: Path, fabric: Fabric
    ) -> None:
        self._objective = objective
        self._config = config
        self._data = data
        self._run_directory = run_directory
        self._fabric = fabric
        self._state = TrainingState()
        self._best_weights: dict[str, Tensor] = {}
        self._logger: TrainingLogger | None = None  # only in the first process
        self._start_time_s = 0.0  # the monotonic time at which an uninterrupted run would have started
        self._checkpoint_minutes: float | None = None  # None until the run has a checkpoint
        self._interrupt = InterruptFlag()
        # Reading the status waits for a GPU, which then idles until the next step has been queued.
        self._status_interval = LOG_INTERVAL_STEPS if fabric.device.type == "cuda" else 1

    def train_stages(self, checkpoint: Checkpoint | None, is_pretrained: bool) -> None:
        """Train through the last stage, from `checkpoint` or from the start.

        `is_pretrained` states that all initial weights have been trained. They are then validated before the first
        step, so the result is never worse than they are.

        Raises:
            KeyboardInterrupt: After saving a checkpoint, if any process has received SIGINT, SIGTERM or SIGHUP.
        """
        if checkpoint:
            self._state = checkpoint.training_state
            self._best_weights = checkpoint.best_weights
            self._objective.load_state_dict(checkpoint.weights)
            self._checkpoint_minutes = self._state.minutes
        else:
            self._state.is_validation_due = is_pretrained
        if self._fabric.is_global_zero:
            has_budget = self._config.max_steps or self._config.max_minutes
            progress = self._state.compute_progress(self._config) if has_budget else None
            self._logger = TrainingLogger(self._run_directory, self._state.step, progress)
        self._restart_clock()
        try:
            with self._interrupt:
                self._train_stage(checkpoint)
                while not self._is_last_stage():
                    self._objective.network.load_state_dict(self._best_weights)
                    self._state.advance_stage()
                    self._train_stage(checkpoint=None)
        finally:
            if self._logger:
                self._logger.close()

    def _train_stage(self, checkpoint: Checkpoint | None) -> None:
        state = self._state
        stage = self._objective.stages[state.stage_index]
        self._objective.begin_stage(stage)
        loader = BatchLoader(self._data, self._config, stage, self._fabric)
        optimizer_step = OptimizerStep(self._objective, self._config, loader.batch_size, self._fabric)
        if checkpoint:
            optimizer_step.load_state_dict(checkpoint.optimizer_step, loader.stream_keys)
        was_finished = self._is_stage_finished()
        if state.is_validation_due:
            self._validate_and_save(optimizer_step)

        validation_interval = self._config.validation_interval or loader.steps_per_epoch
        # The first step of each crop shape compiles, which does not count against the time budget.
        first_timed_step = state.step + (len(self._config.crops or [None]) if self._config.compile else 0)
        if self._logger and self._config.compile and not was_finished:
            self._logger.log_compilation_start()
        with loader.open_steps(state.step) as steps:
            while not self._is_stage_finished():
                is_timed = state.step >= first_timed_step
                self._train_step(optimizer_step, self._load_step(steps, optimizer_step), is_timed)
                if state.step % self._status_interval and not self._is_validation_due(validation_interval):
                    continue
                is_interrupted = self._synchronize_status(optimizer_step)
                state.is_validation_due = self._is_validation_due(validation_interval)
                if is_interrupted:
                    self._save_and_stop(optimizer_step)
                if state.is_validation_due:
                    self._validate_and_save(optimizer_step)
                elif state.minutes > (self._checkpoint_minutes or 0) + CHECKPOINT_INTERVAL_MINUTES:
                    self._save_checkpoint(optimizer_step)
        if self._logger and not was_finished:
            self._logger.log_stage_end(self._describe_stage_end())
        elif self._logger and self._is_last_stage():
            self._logger.log_stage_end(state.describe_completion(self._config, self._run_directory))

    def _load_step(self, steps: Iterator[list[MicroBatch]], optimizer_step: OptimizerStep) -> list[MicroBatch]:
        try:
            return next(steps)
        except RuntimeError:  # A signal to the process group ends the fork server, and with it the loader's workers.
            if self._interrupt.is_set and self._fabric.world_size == 1:
                self._save_and_stop(optimizer_step)
            raise

    def _train_step(self, optimizer_step: OptimizerStep, micro_batches: list[MicroBatch], is_timed: bool) -> None:
        state = self._state
        learning_rate = state.compute_learning_rate(self._config, self._objective.stages)
        output = optimizer_step.update_weights(micro_batches, learning_rate)
        state.step += 1
        if not is_timed:
            self._restart_clock()
        if self._logger:
            self._logger.log_step(self._objective.stage.name, state.step, state.compute_progress(self._config), output)

    def _restart_clock(self) -> None:
        """Continue the clock from the state's minutes, and so discard the time since they were last updated."""
        self._start_time_s = time.monotonic() - 60 * self._state.minutes
        if self._logger:
            self._logger.discard_time_since_refresh()

    def _synchronize_status(self, optimizer_step: OptimizerStep) -> bool:
        """Update the state's minutes, and return whether any process has been interrupted.

        Every process must make the same decisions, so they share one clock and their flags.
        """
        local_flags = [bool(optimizer_step.has_diverged), self._interrupt.is_set]
        local_minutes = (time.monotonic() - self._start_time_s) / 60
        local_status = torch.tensor([local_minutes, *local_flags], device=self._fabric.device)
        minutes, failed_fraction, interrupted_fraction = average_across_processes(self._fabric, local_status).tolist()
        self._state.minutes = minutes
        if failed_fraction > 0:
            raise self._create_divergence_error("the loss")
        return interrupted_fraction > 0

    def _is_validation_due(self, validation_interval: int) -> bool:
        return self._state.stage_step_count % validation_interval == 0 or self._is_stage_budget_used()

    def _is_last_stage(self) -> bool:
        return self._state.stage_index == len(self._objective.stages) - 1

    def _is_stage_budget_used(self) -> bool:
        return self._state.compute_stage_progress(self._config, self._objective.stages) >= 1

    def _is_stage_finished(self) -> bool:
        if self._state.is_validation_due or not self._state.best_scores:  # Every stage must produce validated weights.
            return False
        return self._is_stage_budget_used() or self._state.validations_since_best >= self._config.patience

    def _describe_stage_end(self) -> str:
        state = self._state
        outcome = "finished" if self._is_stage_budget_used() else "stopped early"
        return (
            f"{self._objective.stage.name.capitalize()} {outcome} after {state.stage_step_count} steps "
            f"in {state.minutes - state.stage_start_minutes:.1f} min. "
            f"Best validation: {self._objective.format_scores(state.best_scores)}"
        )

    def _validate_and_save(self, optimizer_step: OptimizerStep) -> None:
        """Validate the weights, write them if they are the best, and write the checkpoint."""
        self._require_finite_weights()
        if self._checkpoint_minutes is None:  # Weights without a checkpoint could be neither resumed nor replaced.
            self._save_checkpoint(optimizer_step)
        local_scores = self._run_validation(optimizer_step, self._logger) if self._logger else None
        scores = self._fabric.broadcast(local_scores)
        if scores is None:
            self._save_and_stop(optimizer_step)
        self._record_validation(scores)
        self._state.is_validation_due = False
        self._save_checkpoint(optimizer_step)

    def _save_checkpoint(self, optimizer_step: OptimizerStep) -> None:
        """Write the checkpoint. No process returns before it is complete, because launchers end all when one exits."""
        self._require_finite_weights()
        # The recurrent states are most of the file. Once the learning rate has decayed to 0, only a larger budget can
        # continue the stage. That changes the schedule, so there is no uninterrupted run for them to reproduce.
        has_schedule_ended = self._state.compute_learning_rate(self._config, self._objective.stages) == 0
        optimizer_state = optimizer_step.state_dict(include_recurrent_states=not has_schedule_ended)  # in every process
        checkpoint = Checkpoint(self._state, self._objective.state_dict(), self._best_weights, optimizer_state)
        path = self._run_directory / CHECKPOINT_FILE_NAME
        run_in_first_process(self._fabric, lambda: save_checkpoint(checkpoint, path))
        self._checkpoint_minutes = self._state.minutes

    def _save_and_stop(self, optimizer_step: OptimizerStep) -> NoReturn:
        self._save_checkpoint(optimizer_step)
        if self._fabric.is_global_zero:
            command = format_resume_command(self._run_directory)
            logger.warning(f"Interrupted, and saved at step {self._state.step}. To continue: {command}")
        raise KeyboardInterrupt

    def _require_finite_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self._objective.parameters()):
            raise self._create_divergence_error("a weight")

    def _record_validation(self, scores: dict[str, float]) -> None:
        """Keep the current weights if `scores` are this stage's best, and as a snapshot if the config asks for it."""
        if not math.isfinite(scores["score"]):
            raise self._create_divergence_error("the validation loss")
        state = self._state
        weights = {key: tensor.to("cpu", copy=True) for key, tensor in self._objective.network.state_dict().items()}
        is_best = state.record_validation(scores)
        if is_best:
            self._best_weights = weights
        if not self._fabric.is_global_zero:
            return
        stage_name = self._objective.stage.name
        metadata = ModelMetadata(self._config, stage_name, state.step, state.minutes, self._data.max_pixel_count)
        if self._config.snapshots:
            write_weights(weights, metadata, self._run_directory / SNAPSHOTS_DIRECTORY_NAME / f"{state.step:07d}")
        if is_best:
            write_weights(weights, metadata, self._run_directory)

    @torch.no_grad()
    def _run_validation(
        self, optimizer_step: OptimizerStep, training_logger: TrainingLogger
    ) -> dict[str, float] | None:
        """Stream the validation clips through the network in whole frames, as in inference.

        Compiled modules run eagerly, because compiling them again would take longer than the validation.
        Return the scores, or None after an interrupt, because a scheduler may not wait for the validation to end.
        """
        objective = self._objective.eval()
        losses = []
        metric_values = defaultdict(list)
        images = []  # of the last frame of each clip
        for clip in self._data.iterate_validation_clips():
            recurrent_state = None
            for batch in clip:
                if self._interrupt.is_set:
                    return None
                with optimizer_step.create_autocast(), torch.compiler.set_stance("force_eager"):
                    output = objective(self._fabric.to_device(batch), recurrent_state)
                recurrent_state = output.state
                losses.append(float(sum(output.losses.values())))
                for name, value in output.metrics.items():
                    if not value.isnan():
                        metric_values[name].append(float(value))
            images.append(torch.cat(output.images, dim=-1)[0].cpu())  # [3, H, N * W]

        mean_metrics = {name: float(np.mean(values)) for name, values in metric_values.items()}
        scores = objective.compute_scores(float(np.mean(losses)), mean_metrics)
        training_logger.log_validation(self._state.step, scores, objective.format_scores(scores), images)
        objective.train()
        return scores

    def _create_divergence_error(self, quantity: str) -> DynaFillError:
        return DynaFillError(f"{quantity} is not finite at step {self._state.step}; the last checkpoint is intact")
