from pathlib import Path

import pytest
import torch

from dynafill.datasets.registry import open_sequence
from dynafill.io.images import write_image
from dynafill.tasks.inpainting import default_model
from dynafill.tasks.inpainting.default_model import select_default_model
from tests.support.commands import assert_command_fails, run_command
from tests.support.scenes import create_box_mask, create_texture
from tests.support.videos import write_video

SIZE = (96, 128)
PHOTOS = [create_texture(*SIZE, seed) for seed in range(4)]
PAN = [create_texture(96, 160)[:, left : left + 128] for left in (0, 3, 6, 9)]

pytestmark = pytest.mark.usefixtures("working_directory")


def write_images(images, directory="frames"):
    Path(directory).mkdir()
    for index, image in enumerate(images):
        write_image(Path(directory, f"{index}.png"), image)
    return Path(directory)


@pytest.mark.parametrize(
    ("images", "expected_model"),
    [
        pytest.param(PHOTOS[:1], "large", id="one photo"),
        pytest.param(PHOTOS, "large", id="unrelated photos"),
        pytest.param([PHOTOS[0], create_texture(50, 40)], "large", id="two sizes"),
        pytest.param(PAN, "fast", id="pan"),
        pytest.param([PHOTOS[1], *PAN], "fast", id="title and pan"),
    ],
)
def test_cpu_uses_large_only_for_still_images(images, expected_model):
    assert select_default_model(open_sequence(write_images(images))) == expected_model


def test_video_uses_large_only_on_a_gpu(monkeypatch):
    write_video(Path("cuts.mp4"), PHOTOS)
    sequence = open_sequence(Path("cuts.mp4"))
    assert select_default_model(sequence) == "fast"
    monkeypatch.setattr(default_model, "get_default_device", lambda: torch.device("cuda"))
    assert select_default_model(sequence) == "large"


@pytest.mark.parametrize(("options", "expected_model"), [((), "large"), (("--model", "fast"), "fast")])
def test_first_line_names_the_model(options, expected_model):
    write_images(PHOTOS[:1])
    write_images([create_box_mask(SIZE, 40, 20).astype("uint8") * 255], "masks")
    stdout = run_command("dynafill-run", "frames", "--masks", "masks", "--out", "clean", *options)
    assert stdout.startswith(f"Running {expected_model} on")


def test_unfinished_output_keeps_its_model_after_an_invalid_file_is_repaired():
    directory = write_images(PHOTOS[:2])
    write_images([create_box_mask(SIZE, 40, 20).astype("uint8") * 255] * 2, "masks")
    contents = (directory / "1.png").read_bytes()
    (directory / "1.png").write_bytes(contents[:200])
    arguments = ("dynafill-run", directory, "--masks", "masks", "--out", "clean")
    assert "1.png" in assert_command_fails(*arguments)
    assert Path("clean/rgb/0.png").exists()

    (directory / "1.png").write_bytes(contents)
    assert select_default_model(open_sequence(directory)) == "large"
    assert "Cleaned 2 frames with fast" in run_command(*arguments)


def test_default_ignores_a_run_with_the_same_name():
    write_images(PHOTOS[:1])
    write_images([create_box_mask(SIZE, 40, 20).astype("uint8") * 255], "masks")
    Path("large").mkdir()
    Path("large/run.json").touch()
    assert "Cleaned 1 frame with large" in run_command("dynafill-run", "frames", "--masks", "masks", "--out", "clean")
