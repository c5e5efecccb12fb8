"""Divides each batch among the processes, and loads this process's micro-batches."""

import itertools
import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, default_convert

from dynafill.common.allocator import raise_mmap_threshold
from dynafill.common.console_logging import log_to_console
from dynafill.common.errors import DynaFillError
from dynafill.config.training import TrainingConfig
from dynafill.training.data import TrainingData
from dynafill.training.fabric import Fabric, suggested_max_num_workers
from dynafill.training.interrupts import ignore_interrupts
from dynafill.training.objective import TrainingStage

MAX_WORKER_COUNT = 8
MAX_SMALL_TENSOR_BYTES = 2**16  # CUDA copies this much asynchronously, also from memory that is not pinned.

_worker_contexts = ExitStack()  # stays open until a worker process exits

type StreamKey = tuple[int, int, int]  # the group, first row and stop row of the clips that a micro-batch follows


class MicroBatch(NamedTuple):
    """The part of a batch that one process holds at once."""

    batch: object
    row_count: int
    stream_key: StreamKey


def split_batch_rows(batch_size: int, max_row_count: int, process_count: int, rank: int) -> list[range]:
    """Return the rows of each micro-batch of process `rank`, when `process_count` processes share `batch_size` rows.

    All processes get the same number of nearly equal micro-batches, each of at most `max_row_count` rows.
    """
    if batch_size < process_count:
        raise DynaFillError(f"batch_size must be at least the number of processes ({process_count}), got {batch_size}")
    micro_batch_count = process_count * math.ceil(batch_size / process_count / max_row_count)
    boundaries = [batch_size * index // micro_batch_count for index in range(micro_batch_count + 1)]
    row_ranges = [range(start, stop) for start, stop in itertools.pairwise(boundaries)]
    return row_ranges[rank::process_count]


class BatchLoader:
    """Loads the micro-batches of `stage` from `data`, for the process of `fabric`."""

    def __init__(self, data: TrainingData, config: TrainingConfig, stage: TrainingStage, fabric: Fabric) -> None:
        self.batch_size = config.batch_size or stage.batch_size
        self.steps_per_epoch = math.ceil(data.training_frame_count / self.batch_size)
        self._data = data
        self._fabric = fabric
        self._group_count = config.group_count
        self._row_ranges = split_batch_rows(self.batch_size, config.micro_batch, fabric.world_size, fabric.global_rank)
        self._dataset = data.create_batch_dataset(stage, self.batch_size)

    @property
    def stream_keys(self) -> set[StreamKey]:
        """The keys of all micro-batches of this process."""
        return {(group, rows.start, rows.stop) for group in range(self._group_count) for rows in self._row_ranges}

    @contextmanager
    def open_steps(self, first_step: int) -> Generator[Iterator[list[MicroBatch]]]:
        """Yield an endless iterator of each step's micro-batches on the device, from `first_step` on."""
        is_on_gpu = self._fabric.device.type == "cuda"
        # On a CPU, workers would compete with the model for its cores.
        worker_count = min(MAX_WORKER_COUNT, suggested_max_num_workers(1)) if is_on_gpu else 0
        indices = ((step, rows) for step in itertools.count(first_step) for rows in self._row_ranges)
        loader = DataLoader(
            self._dataset,
            batch_size=None,
            sampler=indices,
            num_workers=worker_count,
            collate_fn=convert_small_tensors,
            pin_memory=is_on_gpu,
            worker_init_fn=_initialize_worker,
        )
        batches = iter(loader)  # This draws a seed from PyTorch's global generator.
        try:
            yield (self._load_step(batches, step) for step in itertools.count(first_step))
        finally:
            if worker_count:  # The workers ignore the SIGTERM with which an exiting interpreter would end them.
                batches._shutdown_workers()  # type: ignore[attr-defined]

    def _load_step(self, batches: Iterator[object], step: int) -> list[MicroBatch]:
        group = step % self._group_count
        micro_batches = []
        for rows in self._row_ranges:
            batch = self._data.finish_batch(self._fabric.to_device(default_convert(next(batches))))
            micro_batches.append(MicroBatch(batch, len(rows), (group, rows.start, rows.stop)))
        return micro_batches


def convert_small_tensors(batch: object) -> object:
    """Return `batch` with its small tensors as arrays. A worker would send each tensor as its own file descriptor."""

    def convert_tensor(tensor: Tensor) -> object:
        return tensor.numpy() if tensor.nbytes <= MAX_SMALL_TENSOR_BYTES else tensor

    return tree_map_only(Tensor, convert_tensor, batch)


def _initialize_worker(_worker_id: int) -> None:
    ignore_interrupts()
    raise_mmap_threshold()
    _worker_contexts.enter_context(log_to_console())  # A dataset may report the frames that it skips.
