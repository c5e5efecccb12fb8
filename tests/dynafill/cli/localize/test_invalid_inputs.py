"""The inputs that `dynafill-localize` rejects, and the options that resolve them."""

import shutil
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from dynafill.common.locks import lock_output
from tests.support.commands import assert_command_fails, run_command, run_subprocess
from tests.support.localization import write_image_directory
from tests.support.localize_command import COMMAND, DATABASE, DENSE_VLAD, QUERIES, SMALL_INPUTS

pytestmark = pytest.mark.usefixtures("working_directory", "blank_plots")


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_locked_output_directory_is_rejected(small_inputs):
    with lock_output(Path("out")):
        assert "another command is writing out" in assert_command_fails(COMMAND, *SMALL_INPUTS, "--out", "out")


def test_ambiguous_query_masks_are_settled_by_their_own_flag(small_index):
    mask = np.full((128, 128), 255, np.uint8)
    mask[:32] = 0
    Image.fromarray(mask).save("mask.png")
    arguments = (COMMAND, *SMALL_INPUTS, "--query-masks", "mask.png", "--out", "out")
    assert "set --invert-query-masks" in assert_command_fails(*arguments)
    run_command(*arguments, "--invert-query-masks")


@pytest.fixture(scope="module")
def invalid_inputs_directory(small_inputs_directory, drive_path):
    """`small_inputs_directory`, with invalid inputs beside the valid ones."""
    with chdir(small_inputs_directory):
        Path("drive.h5").symlink_to(drive_path)
        write_image_directory("blank", {"1.png": np.zeros((64, 64, 3), np.uint8)})
        shutil.copytree("out/index", "newer_index")
        with h5py.File("newer_index/none.frames.h5", "r+") as file:
            file.attrs["format_version"] = 2
        shutil.copytree("out/index", "truncated_index")
        Path("truncated_index/none.densevlad.h5").write_bytes(b"\x89HDF")
        shutil.copytree("queries", "corrupt_queries")
        Path("corrupt_queries/7.png").write_text("not an image")
        np.savetxt("query_poses.txt", [np.eye(4).ravel()] * 6)
    return small_inputs_directory


INVALID_ARGUMENTS_BY_MESSAGE = {
    "--database or --index is required": (*QUERIES, "--out", "new"),
    "unknown descriptor 'netvlad'": (*SMALL_INPUTS, "--descriptor", "netvlad", "--out", "new"),
    "unknown removal 'magic'": (*SMALL_INPUTS, "--removal", "magic", "--out", "new"),
    "unknown removal ''": (*SMALL_INPUTS, "--removal", "", "--out", "new"),
    "need --database": (*QUERIES, "--index", "out/index", "--database-step", 2, "--out", "new"),
    "--radius has no effect": (*SMALL_INPUTS, "--radius", 5, "--out", "new"),
    "--no-rerank has no effect": (*SMALL_INPUTS, "--no-rerank", "--out", "new"),
    "--sequence has no effect": (*SMALL_INPUTS, "--sequence", "--query-step", 6, "--out", "new"),
    "--lookahead has no effect": (*SMALL_INPUTS, "--lookahead", 0, "--out", "new"),
    "--refine has no effect": (*QUERIES, "--index", "out/index", "--refine", "--out", "new"),
    "--depth-scale has no effect": (*SMALL_INPUTS, "--depth-scale", 1000, "--out", "new"),
    "--bit-depth has no effect": (*SMALL_INPUTS, "--bit-depth", 12, "--out", "new"),
    "--query-poses has no effect": (*SMALL_INPUTS, "--query-poses", "query_poses.txt", "--out", "new"),
    "--masks dino has no effect": (*SMALL_INPUTS, "--masks", "dino", "--out", "new"),
    "--query-intrinsics has no effect": (*SMALL_INPUTS, "--query-intrinsics", "64,64,63.5,63.5", "--out", "new"),
    "only a recording has static": (*SMALL_INPUTS, "--removal", "static", "--out", "new"),
    "none.pt: no such file": (*SMALL_INPUTS, "--descriptor", "nin:none.pt", "--out", "new"),
    "too few features": ("--database", "blank", *QUERIES, *DENSE_VLAD, "--index", "blank_index", "--out", "new"),
    "is the index of": ("--database", "drive.h5", *QUERIES, *DENSE_VLAD, "--out", "out"),
    "add --index out/index": (*DATABASE, "--queries", "blank", *DENSE_VLAD, "--out", "out"),
    "holds no earlier result": (*SMALL_INPUTS, "--out", "queries"),
    "format version 2": (*QUERIES, "--index", "newer_index", "--out", "new"),
    "is damaged": (*QUERIES, "--index", "truncated_index", "--out", "new"),
    "holds no index": (*QUERIES, *DENSE_VLAD, "--index", "missing_index", "--out", "new"),
    "7.png cannot be read": (*SMALL_INPUTS, "--queries", "corrupt_queries", "--index", "out/index", "--out", "new"),
}


@pytest.mark.parametrize("expected_message", INVALID_ARGUMENTS_BY_MESSAGE)
def test_invalid_input_is_rejected_without_changing_results(invalid_inputs_directory, expected_message):
    expected_files = read_files(invalid_inputs_directory / "out")
    arguments = INVALID_ARGUMENTS_BY_MESSAGE[expected_message]
    assert expected_message in assert_command_fails(COMMAND, *arguments, cwd=invalid_inputs_directory)
    assert read_files(invalid_inputs_directory / "out") == expected_files
    assert not (invalid_inputs_directory / "new").exists()


def test_process_reports_a_missing_database_in_one_line():
    result = run_subprocess(COMMAND, "--database", "missing", "--queries", ".", "--out", "new")
    assert result.returncode != 0
    (error_message,) = result.stderr.splitlines()
    assert "does not exist" in error_message


def test_query_intrinsics_override_an_invalid_camera_file_without_pose_estimation(small_index):
    Path("queries/camera.yaml").write_text("fx: x")
    arguments = (COMMAND, *SMALL_INPUTS, "--out", "out")
    assert "set --query-intrinsics" in assert_command_fails(*arguments)
    run_command(*arguments, "--query-intrinsics", "64,64,63.5,63.5")
