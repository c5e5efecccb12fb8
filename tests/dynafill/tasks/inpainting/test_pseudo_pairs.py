"""`dynafill-train --footage`."""

import shutil

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dynafill import Inpainter
from dynafill.runs.run_directory import read_manifest
from tests.support.commands import assert_command_fails, run_command
from tests.support.inpainting import write_lossless_video


@pytest.fixture(scope="module")
def fine_tuned_run(tmp_path_factory, paired_dataset, trained_run):
    """`trained_run` after 24 steps on a video that is inverted and transposed, and so unlike its training data."""
    directory = tmp_path_factory.mktemp("fine_tuning")
    frames = [paired_dataset[index] for index in max(paired_dataset.recording.sequences, key=len)]
    images = [255 - frame.target_rgb[::2, ::2].transpose(1, 0, 2) for frame in frames]
    write_lossless_video(directory / "a.avi", images, fps=10)
    Image.new("L", (64, 64)).save(directory / "empty_mask.png")
    (directory / "config.yaml").write_text("{max_steps: 24, steps_per_check: 24, learning_rate: 0.003}")
    options = ("--masks", "empty_mask.png", "--init", trained_run, "--config", "config.yaml", "--out", "run")
    run_command("dynafill-train", "--footage", "a.avi", *options, cwd=directory)
    return directory / "run"


def test_fine_tuning_improves_the_validation_psnr(fine_tuned_run):
    events = EventAccumulator(str(fine_tuned_run)).Reload().Scalars("val/hole_psnr")
    assert events[-1].value > events[0].value + 0.1


def test_fine_tuning_validates_on_the_end_of_the_video(fine_tuned_run):
    manifest = read_manifest(fine_tuned_run)
    (training,) = manifest.training
    (validation,) = manifest.validation
    assert training.clips[-1].stop < validation.clips[0].start


def test_fine_tuned_run_inherits_the_data_and_size_of_its_parent(fine_tuned_run, trained_run):
    assert read_manifest(fine_tuned_run).inherited == read_manifest(trained_run).training
    assert Inpainter.load(fine_tuned_run).max_pixel_count == 128**2


def test_eval_rejects_pseudo_pairs(fine_tuned_run):
    assert "ground truth" in assert_command_fails("dynafill-eval", "--run", fine_tuned_run)


def test_fine_tuned_run_resumes_after_being_moved(fine_tuned_run, trained_run, tmp_path):
    moved_run = shutil.copytree(fine_tuned_run, tmp_path / "moved")
    hidden_run = fine_tuned_run.rename(fine_tuned_run.with_name("hidden"))
    try:
        assert "finished" in run_command("dynafill-train", "--resume", "--out", moved_run, "--max-steps", 25)
    finally:
        hidden_run.rename(fine_tuned_run)
    assert read_manifest(moved_run).inherited == read_manifest(trained_run).training
    assert Inpainter.load(moved_run).max_pixel_count == 128**2


def test_fine_tuning_rejects_too_few_frames(working_directory):
    Image.new("L", (64, 64)).save("image.png")
    options = ("--footage", "image.png", "--masks", "image.png", "--out", "run")
    assert "at least 10" in assert_command_fails("dynafill-train", *options)
    assert not (working_directory / "run").exists()
