import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from carla_capture.system.network import find_free_port
from dynafill.common.errors import DynaFillError
from dynafill.training.distributed import launch_fabric
from tests.support.commands import BIN_DIRECTORY, run_command, start_process
from tests.support.training import SMALL_PAPER_CONFIG, build_training_arguments, read_checkpoint, start_run

pytestmark = pytest.mark.usefixtures("working_directory")


def read_flat_weights(run_directory):
    return torch.cat([tensor.flatten() for tensor in read_checkpoint(run_directory)["weights"].values()])


def test_two_processes_with_accumulation_match_one_whole_batch(drive_path):
    config = {"batch_size": 7, "max_steps": 4, "learning_rate": 1e-4, "schedule": "constant", "steps_per_check": 4}
    config |= {"device_augmentation": True}
    start_run(drive_path, "whole", **config)
    start_run(drive_path, "untrained", **config | {"learning_rate": 1e-30, "max_steps": 1})
    launch_options = ("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", find_free_port())
    arguments = build_training_arguments(drive_path, "distributed", micro_batch=2, **config)
    stdout = run_command("torchrun", *launch_options, "--no-python", BIN_DIRECTORY / "dynafill-train", *arguments)

    assert stdout.count("on the CPU × 2") == 1
    group_count = 2
    micro_batch_count = 4
    assert len(read_checkpoint("distributed")["optimizer_step"]["recurrent_states"]) == group_count * micro_batch_count
    expected_weights = read_flat_weights("whole")
    update_norm = (read_flat_weights("untrained") - expected_weights).norm()
    assert (read_flat_weights("distributed") - expected_weights).norm() < 0.01 * update_norm


def test_uneven_slurm_tasks_are_rejected(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "3,1")
    with pytest.raises(DynaFillError, match="--ntasks-per-node"):
        launch_fabric()


def test_slurm_tasks_that_see_one_gpu_each_are_told_the_option(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "2"})
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(DynaFillError, match="--gpus-per-node 2 instead of --gpus-per-task"):
        launch_fabric()


def test_paper_trains_as_two_slurm_tasks(drive_path):
    environment = os.environ | {
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_TASKS_PER_NODE": "2",  # `srun --ntasks 2` does not set SLURM_NTASKS_PER_NODE.
        "SLURM_NODEID": "0",
        "SLURM_JOB_NAME": "bash",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "OMP_NUM_THREADS": "1",
    }
    arguments = build_training_arguments(drive_path, **SMALL_PAPER_CONFIG, batch_size=4, max_steps=8, precision="bf16")
    with ExitStack() as stack:
        processes = []
        for rank in ("0", "1"):
            stderr = stack.enter_context(Path(f"stderr-{rank}.log").open("w"))
            rank_environment = environment | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
            process_context = start_process("dynafill-train", *arguments, env=rank_environment, stderr=stderr)
            processes.append(stack.enter_context(process_context))
        stdouts = [process.communicate()[0] for process in processes]

    for rank, process in enumerate(processes):
        assert process.returncode == 0, Path(f"stderr-{rank}.log").read_text()
    assert "× 2" in stdouts[0]
    assert "Joint finished" in stdouts[0]
    assert stdouts[1] == ""
    run_command("dynafill-eval", "--run", "run", "--max-frames", 9, "--estimate-poses", "--out", "report")
    assert Path("report/gating.png").exists()
