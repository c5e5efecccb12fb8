"""Reports exhausted memory and a failed compilation as one line, with the setting that lets the run continue."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path

from torch._dynamo.exc import ShortenTraceback

from dynafill.common.errors import DynaFillError
from dynafill.common.resource_errors import GPU_MEMORY_MESSAGE, MEMORY_MESSAGE, describe_resource_error
from dynafill.config.training import MIN_BATCH_SIZE, TrainingConfig
from dynafill.runs.run_directory import format_resume_command
from dynafill.training.cuda_graphs import GraphCaptureError
from dynafill.training.data_loading import split_batch_rows
from dynafill.training.distributed import describe_devices
from dynafill.training.fabric import Fabric
from dynafill.training.objective import TrainingStage


def run_within_memory(function: Callable[[], None]) -> bool:
    """Call `function`, and return False if memory runs out.

    An error with the allocator's exception as its context would be reported with the commands' generic message.
    """
    try:
        function()
    except Exception as error:
        if describe_resource_error(error) in (GPU_MEMORY_MESSAGE, MEMORY_MESSAGE):
            return False
        raise
    return True


def create_data_memory_error(config: TrainingConfig, run_directory: Path, fabric: Fabric) -> DynaFillError:
    """Return the error of the run in `run_directory`, whose data in `config` does not fit on the device of `fabric`."""
    problem = f"out of memory on {describe_devices(fabric)}, while loading the training data"
    remedy = _format_remedy("`cache_gb: 0`", run_directory)
    if config.panoramas:
        return DynaFillError(f"{problem}: start again with fewer images in --panoramas, or {remedy}")
    return DynaFillError(f"{problem}: {remedy}")


def create_step_memory_error(
    config: TrainingConfig, stage: TrainingStage, run_directory: Path, fabric: Fabric
) -> DynaFillError:
    """Return the error of the run in `run_directory`, if a step of `stage` with `config` does not fit on `fabric`."""
    batch_size = config.batch_size or stage.batch_size
    row_ranges = split_batch_rows(batch_size, config.micro_batch, fabric.world_size, fabric.global_rank)
    frame_count = max(len(rows) for rows in row_ranges)
    problem = f"out of memory on {describe_devices(fabric)}, with {frame_count} frames at once"
    if frame_count <= MIN_BATCH_SIZE:
        return DynaFillError(f"{problem}, the lowest `micro_batch`: start again with smaller `crops` or --size")
    return DynaFillError(f"{problem}: {_format_remedy(f'`micro_batch` below {frame_count}', run_directory)}")


@contextmanager
def report_compilation_errors(run_directory: Path) -> Generator[None]:
    """Raise a `DynaFillError` for the run in `run_directory` if `torch.compile` or a graph's capture fails."""
    remedy = _format_remedy("`compile: false`", run_directory)
    try:
        yield
    except GraphCaptureError as error:
        raise DynaFillError(f"capturing a step as a CUDA graph failed ({error}): {remedy}") from None
    except ShortenTraceback as error:  # the base class for a missing compiler, a missing Triton and an unsupported GPU
        cause = str(error).partition("\n\n")[0]  # The further paragraphs explain how to debug PyTorch.
        raise DynaFillError(f"torch.compile failed ({cause}): correct that, or {remedy}") from None


def _format_remedy(setting: str, run_directory: Path) -> str:
    return f"set {setting} in a YAML file, and continue with: {format_resume_command(run_directory)} --config FILE"
