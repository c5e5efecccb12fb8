"""One update of the weights: mixed precision, gradient accumulation, and the recurrent state of each clip."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from dynafill.config.training import Precision, TrainingConfig
from dynafill.training.cuda_graphs import CudaGraphCache
from dynafill.training.data_loading import MicroBatch, StreamKey
from dynafill.training.distributed import average_across_processes
from dynafill.training.fabric import Fabric
from dynafill.training.objective import LEARNING_RATE_SCALE_KEY, Objective, RecurrentState, StepOutput

AUTOCAST_DTYPES = {Precision.FP32: torch.float32, Precision.BF16: torch.bfloat16, Precision.FP16: torch.float16}
# Static code is compiled for each crop shape, row count and stage, which can exceed PyTorch's default of 8.
MAX_COMPILATION_COUNT = 128

type RecurrentStates = dict[StreamKey, RecurrentState | None]


class OptimizerStep:
    """Updates the parameters of `objective` that its stage has not frozen, from batches of `batch_size` rows."""

    def __init__(self, objective: Objective, config: TrainingConfig, batch_size: int, fabric: Fabric) -> None:
        self._objective = objective
        self._fabric = fabric
        self._row_weight = fabric.world_size / batch_size  # DDP averages the gradients of the processes.
        self._precision = _resolve_precision(config.precision, fabric.device)
        self._recurrent_states: RecurrentStates = {}
        self.has_diverged = torch.zeros((), dtype=torch.bool, device=fabric.device)  # after any non-finite loss

        objective.to(fabric.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        objective.train()
        if config.compile:
            torch.compiler.config.recompile_limit = MAX_COMPILATION_COUNT
            for module in (*objective.network.children(), *objective.children()):
                module.compile(dynamic=False if objective.has_static_step else None)
        self._parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
        self._fabric_module = fabric.setup_module(objective)
        self._optimizer = objective.create_optimizer(self._parameters)
        self._scaler = torch.amp.GradScaler(fabric.device.type, enabled=self._precision == Precision.FP16)
        # DDP and the scaler make decisions on the host, which a graph would not repeat.
        is_capturable = objective.has_static_step and fabric.world_size == 1 and not self._scaler.is_enabled()
        self._graphs = CudaGraphCache() if config.compile and is_capturable and fabric.device.type == "cuda" else None

    def create_autocast(self) -> torch.autocast:
        """Return the run's autocast context. Fabric's mixed precision would round the inputs, which corrupts poses."""
        is_enabled = self._precision != Precision.FP32
        return torch.autocast(self._fabric.device.type, AUTOCAST_DTYPES[self._precision], enabled=is_enabled)

    def update_weights(self, micro_batches: Sequence[MicroBatch], learning_rate: float) -> StepOutput:
        """Accumulate the gradients of `micro_batches`, and take one step with `learning_rate`.

        Return the losses and metrics of the last micro-batch. This does not wait for a GPU.
        """
        batches, row_counts, stream_keys = zip(*micro_batches)
        states = [self._recurrent_states.get(stream_key) for stream_key in stream_keys]
        if self._graphs is None:
            output, states = self._run_step(batches, row_counts, states, learning_rate)
        else:
            rate_tensor = torch.full((), learning_rate, device=self._fabric.device)  # A float would be a constant.
            output, states = self._graphs.call_function(self._run_step, batches, row_counts, states, rate_tensor)
        self._recurrent_states.update(zip(stream_keys, states))
        return output

    def _run_step(
        self,
        batches: Sequence[object],
        row_counts: Sequence[int],
        states: Sequence[RecurrentState | None],
        learning_rate: float | Tensor,
    ) -> tuple[StepOutput, list[RecurrentState | None]]:
        """Return the losses and metrics of the last of `batches`, and the successors of `states`."""
        batch_statistic = torch.zeros((), device=self._fabric.device)
        next_states = []
        for index, batch in enumerate(batches):
            weight = self._row_weight * row_counts[index]
            is_last = index == len(batches) - 1
            with self._fabric.no_backward_sync(self._fabric_module, enabled=not is_last):
                with self.create_autocast():
                    output = self._fabric_module(batch, states[index])
                loss = weight * torch.stack(list(output.losses.values())).sum()
                self._fabric.backward(self._scaler.scale(loss))
            next_states.append(output.state)
            self.has_diverged |= ~loss.isfinite()
            batch_statistic = batch_statistic + weight * output.batch_statistic
        self._objective.finish_step(average_across_processes(self._fabric, batch_statistic))
        self._apply_gradients(learning_rate)
        return StepOutput(output.losses, output.metrics, images=[]), next_states

    def _apply_gradients(self, learning_rate: float | Tensor) -> None:
        if self._objective.max_gradient_norm:
            self._scaler.unscale_(self._optimizer)
            torch.nn.utils.clip_grad_norm_(self._parameters, self._objective.max_gradient_norm)
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate * group.get(LEARNING_RATE_SCALE_KEY, 1)
            # Adam requires this during a capture, and warns about it at other times.
            group["capturable"] = self._graphs is not None and torch.cuda.is_current_stream_capturing()
        with self.create_autocast():  # for Muon's matrix products
            self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    def state_dict(self, include_recurrent_states: bool = True) -> dict[str, Any]:
        """Return the state to checkpoint. Every process must call this, and the first gets all recurrent states.

        Without `include_recurrent_states`, the clips of a resumed run continue without their history.
        """
        return {
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "recurrent_states": self._gather_recurrent_states() if include_recurrent_states else {},
        }

    def _gather_recurrent_states(self) -> RecurrentStates:
        local_states: RecurrentStates = {}
        for stream_key, state in self._recurrent_states.items():
            local_states[stream_key] = None if state is None else [tensor.cpu() for tensor in state]
        if self._fabric.world_size == 1:
            return local_states
        states_by_rank: list[RecurrentStates] = [{} for _ in range(self._fabric.world_size)]
        distributed.gather_object(local_states, states_by_rank if self._fabric.is_global_zero else None)
        return {stream_key: state for states in states_by_rank for stream_key, state in states.items()}

    def load_state_dict(self, state_dict: dict[str, Any], stream_keys: set[StreamKey]) -> None:
        """Restore `state_dict`, with the recurrent states of `stream_keys`.

        If the number of processes has changed, so have the keys, and the clips continue without their history.
        """
        self._optimizer.load_state_dict(state_dict["optimizer"])
        if state_dict["scaler"]:
            self._scaler.load_state_dict(state_dict["scaler"])
        self._recurrent_states = {
            stream_key: self._fabric.to_device(state)
            for stream_key, state in state_dict["recurrent_states"].items()
            if stream_key in stream_keys
        }


def _resolve_precision(precision: Precision, device: torch.device) -> Precision:
    if precision != Precision.AUTO:
        return precision
    if device.type == "cpu":
        return Precision.FP32
    return Precision.BF16 if torch.cuda.is_bf16_supported(including_emulation=False) else Precision.FP16
