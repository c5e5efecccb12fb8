import json
import shutil

import pytest

from tests.support.commands import run_command

CONFIG = {
    "width": 8,
    "size": 64,
    "crops": [[48, 64]],
    "batch_size": 8,
    "groups": 2,
    "max_steps": 40,
    "steps_per_check": 40,
    "validation_frames": 1,
}


@pytest.fixture(scope="session")
def segmenter_run(build_once, drive_path):
    """A segmenter trained on two copies of the drive, with the command's stdout in ../stdout.txt. Do not modify it."""

    def train_segmenter(directory):
        (directory / "config.yaml").write_text(json.dumps(CONFIG))
        data_options = ("--h5", drive_path, "--h5", shutil.copy(drive_path, directory / "copy.h5"))
        options = ("--task", "segment", "--config", "config.yaml", "--out", "run")
        stdout = run_command("dynafill-train", *data_options, *options, cwd=directory)
        (directory / "stdout.txt").write_text(stdout)

    return build_once("segmenter", train_segmenter) / "run"
