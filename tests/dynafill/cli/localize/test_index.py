"""How `dynafill-localize` reuses, rebuilds and locks its index."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from dynafill import Segmenter
from dynafill.runs.run_directory import find_model_directory
from dynafill.tasks.localization.descriptors.nin import NetworkInNetwork
from dynafill.tasks.localization.index import frame_cache
from dynafill.tasks.localization.index.storage import lock_index
from tests.support.commands import assert_command_fails, run_command
from tests.support.localize_command import COMMAND, DATABASE, DENSE_VLAD, QUERIES, SMALL_INPUTS, read_csv

pytestmark = pytest.mark.usefixtures("working_directory", "blank_plots")


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).iterdir()}


def test_index_is_reused_with_and_without_its_database(small_inputs):
    run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    modification_times = get_modification_times("out/index")
    assert "Reusing" in run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    assert "Reusing" in run_command(COMMAND, *QUERIES, *DENSE_VLAD, "--index", "out/index", "--out", "index_only")
    assert get_modification_times("out/index") == modification_times
    assert read_csv("index_only/matches.csv") == read_csv("out/matches.csv")


def test_index_is_rebuilt_when_the_database_changes(small_inputs):
    run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    Path("database é/0.png").rename("database é/99.png")
    assert "is stale" in run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    assert read_csv("out/matches.csv")[0]["match"] == "99.png"


def test_index_is_rebuilt_when_its_vectors_cannot_be_reproduced(small_index):
    with h5py.File("out/index/none.densevlad.h5", "r+") as file:
        file["learnt/words"][:] = file["learnt/words"][:][::-1]
    assert "vectors that differ" in run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    assert read_csv("out/matches.csv")[0]["match"] == "0.png"


def test_index_is_rebuilt_when_the_weights_of_the_descriptor_change(small_inputs):
    arguments = (*DATABASE, *QUERIES, "--descriptor", "nin:nin.pt", "--out", "out")
    torch.save(NetworkInNetwork().state_dict(), "nin.pt")
    run_command(COMMAND, *arguments)
    torch.save(NetworkInNetwork().state_dict(), "nin.pt")
    assert "other weights" in run_command(COMMAND, *arguments)


def test_second_index_build_is_rejected_while_the_first_completes(small_inputs, monkeypatch):
    write_frames = frame_cache._write_frames
    error_messages = []

    def start_second_build(*arguments, **options):
        monkeypatch.setattr(frame_cache, "_write_frames", write_frames)
        error_messages.append(assert_command_fails(COMMAND, *SMALL_INPUTS, "--index", "index", "--out", "second"))
        write_frames(*arguments, **options)

    monkeypatch.setattr(frame_cache, "_write_frames", start_second_build)
    run_command(COMMAND, *SMALL_INPUTS, "--index", "index", "--out", "first")
    assert "another command is writing the index" in error_messages[0]
    assert sorted(path.name for path in Path("index").iterdir()) == ["none.densevlad.h5", "none.frames.h5"]


def test_vectors_are_not_written_by_two_commands(small_index):
    Path("out/index/none.densevlad.h5").unlink()
    with lock_index(Path("out/index"), "none.densevlad.h5"):
        assert "writing the index" in assert_command_fails(COMMAND, *SMALL_INPUTS, "--out", "out")


def test_queries_are_processed_without_a_file_that_a_kill_could_leave(small_index, monkeypatch):
    write_frames = frame_cache._write_frames
    paths_before = set(Path().rglob("*"))
    new_paths = set()

    def list_new_paths(*arguments, **options):
        write_frames(*arguments, **options)
        new_paths.update(set(Path().rglob("*")) - paths_before)

    monkeypatch.setattr(frame_cache, "_write_frames", list_new_paths)
    with lock_index(Path("out/index"), "frames"):  # Reading an index needs no lock.
        run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    assert new_paths == {Path(".out.lock"), Path("out/index/.frames.lock")}


@pytest.fixture
def index_only_arguments(small_inputs):
    """The arguments that query, without the database, an index for the removals `model` and `none`."""
    shutil.copytree(find_model_directory("fast-1"), "model")
    Image.new("L", (128, 128), 3).save("labels.png")
    masks = ("--query-masks", "labels.png", "--mask-classes", 4)
    removals = ("--removal", "model", "--removal", "none")
    arguments = (*QUERIES, *DENSE_VLAD, *masks, *removals, "--index", "out/index", "--out", "out")
    assert "Matches" in run_command(COMMAND, *arguments, *DATABASE, "--masks", "labels.png")
    return arguments


def test_index_without_database_is_rejected_if_its_removals_are_inconsistent(index_only_arguments):
    Path("database é/0.png").unlink()
    run_command(COMMAND, *SMALL_INPUTS, "--masks", "labels.png", "--mask-classes", 4, "--out", "out")  # Updates `none`.
    assert "different states" in assert_command_fails(COMMAND, *index_only_arguments)


def test_index_without_database_is_rejected_if_the_inpainting_weights_change(index_only_arguments):
    shutil.copy(find_model_directory("fast") / "model.safetensors", "model")
    assert "other weights" in assert_command_fails(COMMAND, *index_only_arguments)


def test_index_keeps_its_segmenter_unless_another_is_named(small_inputs, monkeypatch):
    loaded_names = []

    def load_segmenter(name):
        loaded_names.append(name)
        return SimpleNamespace(mask=lambda rgb: np.zeros(rgb.shape[:2], bool))

    monkeypatch.setattr(Segmenter, "load", load_segmenter)
    arguments = (*SMALL_INPUTS, "--removal", "drop", "--index", "segmenter index")
    # Each segmenter is loaded once for the queries, and once more if the index is written.
    for index, (options, expected_names) in enumerate(
        [
            (("--masks", "dino"), ["dino", "dino"]),
            ((), ["dino"]),
            (("--masks", "sam"), ["sam", "sam"]),
            (("--mask-classes", "dog"), ["sam:dog", "sam:dog"]),
        ]
    ):
        loaded_names.clear()
        run_command(COMMAND, *arguments, *options, "--out", f"segmenter {index}")
        assert loaded_names == expected_names
