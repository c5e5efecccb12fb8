"""Joins the processes of a run: this one alone, or those that torchrun or srun started."""

import logging
import os
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from dynafill.common.errors import DynaFillError
from dynafill.training.fabric import Fabric, LightningEnvironment, SLURMEnvironment


def launch_fabric() -> Fabric:
    """Return a `Fabric` over all processes of the run, as the environment variables describe them."""
    logging.getLogger("lightning_fabric").setLevel(logging.ERROR)
    accelerator = "cuda" if torch.cuda.is_available() else "cpu"

    is_torchrun = "LOCAL_WORLD_SIZE" in os.environ
    if is_torchrun:
        process_count = int(os.environ["WORLD_SIZE"])
        node_count = process_count // int(os.environ["LOCAL_WORLD_SIZE"])
    else:  # These exist in a step of srun, but not in the batch script around it.
        process_count = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
        node_count = int(os.environ.get("SLURM_STEP_NUM_NODES", "1"))
    if process_count == 1:
        return Fabric(accelerator=accelerator, devices=1, plugins=LightningEnvironment())

    local_process_count = process_count // node_count
    if not is_torchrun:
        _set_slurm_layout(process_count, node_count)
    gpu_count = torch.cuda.device_count()
    if 0 < gpu_count < local_process_count:
        # --gpus-per-task hides the other tasks' GPUs, and NCCL can then fail to connect the processes of a node.
        slurm_remedy = f"use --gpus-per-node {local_process_count} instead of --gpus-per-task"
        remedy = f"use --nproc-per-node {gpu_count}" if is_torchrun else slurm_remedy
        raise DynaFillError(
            f"each process needs its own GPU and must see those of its node, but this node has {local_process_count} "
            f"processes and {gpu_count} visible GPUs: {remedy}"
        )
    environment = None if is_torchrun else SLURMEnvironment(auto_requeue=False)  # Lightning misses it under salloc.
    fabric = Fabric(
        accelerator=accelerator, strategy="ddp", devices=local_process_count, num_nodes=node_count, plugins=environment
    )
    fabric.launch()
    return fabric


def _set_slurm_layout(process_count: int, node_count: int) -> None:
    """Describe the step to Lightning, which requires the variables that only --nodes and --ntasks-per-node set."""
    tasks_per_node = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # "2(x3)" if they are equal, or else "2(x2),1"
    if process_count % node_count or "," in tasks_per_node:
        raise DynaFillError(
            f"srun distributed {process_count} tasks unevenly over {node_count} nodes, which need equal numbers: "
            "use --ntasks-per-node instead of --ntasks"
        )
    os.environ["SLURM_NNODES"] = str(node_count)
    os.environ["SLURM_NTASKS_PER_NODE"] = str(process_count // node_count)


def run_in_first_process[Result](fabric: Fabric, function: Callable[[], Result]) -> Result:
    """Call `function` in the first process of `fabric`. Every process returns its result or raises its user error."""
    if fabric.world_size == 1:
        return function()
    outcome: Result | DynaFillError | None = None
    if fabric.is_global_zero:
        try:
            outcome = function()
        except (DynaFillError, OSError) as error:
            outcome = DynaFillError(str(error))
    outcome = fabric.broadcast(outcome)
    if isinstance(outcome, DynaFillError):
        raise outcome
    return cast(Result, outcome)


def average_across_processes(fabric: Fabric, tensor: Tensor) -> Tensor:
    """Return the mean of `tensor` over the processes of `fabric`. Every process must call this."""
    return cast(Tensor, fabric.all_reduce(tensor))


def describe_devices(fabric: Fabric) -> str:
    """Return the device of `fabric` and the number of its processes, such as "the CPU × 2"."""
    device_name = torch.cuda.get_device_name() if fabric.device.type == "cuda" else "the CPU"
    return f"{device_name} × {fabric.world_size}" if fabric.world_size > 1 else device_name
