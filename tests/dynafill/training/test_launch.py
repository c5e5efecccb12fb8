import errno
import json
import shutil
from pathlib import Path

import pytest
import torch

from dynafill.common.locks import lock_output
from dynafill.runs.weights import read_model_metadata
from dynafill.training import checkpoints, device_data
from dynafill.training.cuda_graphs import GraphCaptureError
from dynafill.training.optimizer_step import OptimizerStep
from dynafill.training.trainer import Trainer
from tests.support.commands import assert_command_fails, run_command, run_in_process
from tests.support.training import (
    SMALL_PAPER_CONFIG,
    SimulatedCrashError,
    build_training_arguments,
    crash_after_checkpoints,
    read_checkpoint,
    resume_run,
    start_run,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    ("config", "crash_steps", "stage_names"),
    [
        pytest.param({"max_steps": 7}, [3], ["Training"], id="fast"),
        # Step 4 ends the first stage, and step 8 is in the middle of the third.
        pytest.param(
            SMALL_PAPER_CONFIG | {"max_steps": 14}, [4, 8], ["Coarse", "Depth", "Refine", "Joint"], id="paper"
        ),
    ],
)
def test_resumed_run_equals_an_uninterrupted_run(drive_path, monkeypatch, config, crash_steps, stage_names):
    stdout = start_run(drive_path, "uninterrupted", **config)
    for stage_name in stage_names:
        assert f"{stage_name} finished" in stdout

    crash_after_checkpoints(monkeypatch, crash_steps)
    with pytest.raises(SimulatedCrashError):
        start_run(drive_path, **config)
    for _ in crash_steps[1:]:
        with pytest.raises(SimulatedCrashError):
            resume_run()
    resume_run()

    actual = read_checkpoint()
    expected = read_checkpoint("uninterrupted")
    for key in ("weights", "best_weights"):
        torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("schedule", "state_count"), [("linear", 0), ("constant", 1)])
def test_final_checkpoint_has_recurrent_states_only_if_the_schedule_continues(drive_path, schedule, state_count):
    start_run(drive_path, max_steps=1, schedule=schedule)
    assert len(read_checkpoint()["optimizer_step"]["recurrent_states"]) == state_count
    assert "finished after 3 steps" in resume_run("--max-steps", 3)


@pytest.fixture
def timed_out_stdout(drive_path, working_directory):
    """The output of a run on old.h5 whose time budget ended during its first step."""
    Path("old.h5").write_bytes(drive_path.read_bytes())
    return start_run("old.h5", max_minutes=1e-6)


def test_time_budget_leaves_a_model(timed_out_stdout):
    assert "finished after 1 steps" in timed_out_stdout
    assert Path("run/model.safetensors").exists()


def test_resuming_without_budget_names_the_options(timed_out_stdout):
    assert "--max-minutes gives it more" in resume_run()


def test_run_resumes_with_more_time_after_its_recording_moved(timed_out_stdout):
    new_path = Path("old.h5").rename("new.h5")
    assert "finished after 3 steps" in resume_run("--max-minutes", 60, "--max-steps", 3, "--h5", new_path)


def test_resuming_without_a_checkpoint_keeps_the_model(trained_run):
    shutil.copytree(trained_run, "run", ignore=shutil.ignore_patterns("last.ckpt"))
    assert "without its last.ckpt" in assert_command_fails("dynafill-train", "--resume", "--out", "run")
    assert Path("run/model.safetensors").read_bytes() == (trained_run / "model.safetensors").read_bytes()


def test_locked_run_neither_starts_nor_resumes(drive_path, timed_out_stdout):
    with lock_output(Path("new")), lock_output(Path("run")):
        arguments = build_training_arguments(drive_path, "new", max_steps=1)
        assert "another command is writing" in assert_command_fails("dynafill-train", *arguments)
        assert "another command is writing" in assert_command_fails("dynafill-train", "--resume", "--out", "run")


def test_run_whose_first_checkpoint_met_a_full_disk_restarts_and_resumes(drive_path, monkeypatch):
    def fail_to_write(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_file_atomically", fail_to_write)
        for _ in range(2):
            result = run_in_process("dynafill-train", *build_training_arguments(drive_path, max_steps=1))
            assert "No space left on device" in result.stderr.splitlines()[-1]
    assert "finished after 1 steps" in resume_run()


@pytest.mark.parametrize("message", ["CUDA out of memory.", "DefaultCPUAllocator: can't allocate memory"])
def test_out_of_memory_names_micro_batch(drive_path, monkeypatch, message):
    def fail_to_allocate(*_arguments):
        raise RuntimeError(message)

    monkeypatch.setattr(OptimizerStep, "update_weights", fail_to_allocate)
    result = run_in_process("dynafill-train", *build_training_arguments(drive_path, batch_size=3))
    assert "set `micro_batch` below 3" in result.stderr.splitlines()[-1]


def test_out_of_memory_while_caching_names_cache_gb(drive_path, monkeypatch):
    def fail_to_allocate(*_arguments):
        raise RuntimeError("CUDA out of memory.")

    monkeypatch.setattr(device_data, "FrameCache", fail_to_allocate)
    config = {"batch_size": None, "device_augmentation": True, "cache_gb": 1, "max_steps": 1}
    message = assert_command_fails("dynafill-train", *build_training_arguments(drive_path, **config))
    assert "set `cache_gb: 0`" in message
    Path("streamed.yaml").write_text("cache_gb: 0")
    assert "finished after 1 steps" in resume_run("--config", "streamed.yaml")


def test_failed_compilation_names_its_cause_and_the_setting(drive_path, monkeypatch):
    def fail_to_compile(_graph, _inputs):
        raise RuntimeError("Failed to find C compiler.")

    def run_compiled_function(*_arguments):
        torch.compile(lambda tensor: tensor + 1, backend=fail_to_compile)(torch.zeros(1))

    with monkeypatch.context() as patch:
        patch.setattr(OptimizerStep, "update_weights", run_compiled_function)
        result = run_in_process("dynafill-train", *build_training_arguments(drive_path, max_steps=1))
    assert "Failed to find C compiler.): correct that, or set `compile: false`" in result.stderr.splitlines()[-1]


def test_failed_graph_capture_names_its_cause_and_the_setting(drive_path, monkeypatch):
    def fail_to_capture(*_arguments):
        raise GraphCaptureError("operation not permitted")

    monkeypatch.setattr(OptimizerStep, "update_weights", fail_to_capture)
    result = run_in_process("dynafill-train", *build_training_arguments(drive_path, max_steps=1))
    assert "(operation not permitted): set `compile: false`" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "config",
    [{"init": "fast", "head": "cspn"}, {"init": "anchors", "parts": ["uncertainty"]}],
    ids=["head", "part"],
)
def test_fine_tuning_never_saves_an_added_module_untrained(drive_path, monkeypatch, config):
    monkeypatch.setattr(Trainer, "_run_validation", lambda trainer, *_: {"score": -float(trainer._state.step)})
    small_config = {"crops": [[32, 32]], "batch_size": 2, "size": 64, "max_steps": 1}
    Path("config.yaml").write_text(json.dumps(small_config | config))
    run_command("dynafill-train", "--h5", drive_path, "--config", "config.yaml", "--out", "run")
    assert read_model_metadata(Path("run")).step_count == 1


def test_fine_tuning_keeps_the_initial_weights_if_they_are_the_best(drive_path):
    stdout = start_run(drive_path, init="fast", learning_rate=1e-30, max_steps=1)
    assert "never beat fast" in stdout


def test_fine_tuning_rejects_settings_that_change_the_shape_of_initial_weights(drive_path):
    config = {"crops": [[32, 32]], "batch_size": 2, "validation_frames": 1, "size": 64, "max_steps": 1}
    arguments = ("--h5", drive_path, "--config", "config.yaml")
    Path("config.yaml").write_text(json.dumps(config | {"parts": ["two-surfaces"]}))
    run_command("dynafill-train", *arguments, "--model", "anchors", "--out", "first")

    Path("config.yaml").write_text(json.dumps(config | {"prefill": "smooth"}))
    message = assert_command_fails("dynafill-train", *arguments, "--init", "first", "--out", "second")
    assert "keep the `prefill` and `parts` of that run" in message
    assert not Path("second/run.json").exists()
