"""The rows of bench.py's table: each of DynaFill's commands and calls, and its peer."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from suite.files import (
    DEPTH_SCALE,
    EXPORT_DIRECTORY,
    IMAGE_SIZE_PX,
    LOCALIZATION_DIRECTORY,
    MAP_PATH,
    QUERY_FRAME_STEP,
    RECORDING_PATH,
    SPARSE_DEPTH_DIRECTORY,
    TRAINING_CONFIG_PATH,
    VALIDATION_RECORDING_PATH,
)
from suite.inputs import write_sparse_depth_frames

CAPTURE_TITLE = "`run`"
EXPORT_TITLE = "`export`"
LOCALIZE_TITLE = "`dynafill-localize`"
RELEASED_DYNAFILL = "DynaFill's released network"
RELEASED_NLSPN = "NLSPN's released network, with deformable convolution"
DINO_SEARCH = "VLAD of transformers' DINOv2, with an exact search"


@dataclass(frozen=True)
class ShellCommand:
    """A command line. It may name the fields of bench.py's `InputSize` in braces."""

    template: str


@dataclass(frozen=True)
class PythonWorkload:
    """A workload of workload.py. With `needs_carla`, it runs in the environment of `carla-capture`."""

    template: str  # its name and any argument, like that of a `ShellCommand`
    needs_carla: bool = False


type Program = ShellCommand | PythonWorkload


@dataclass(frozen=True)
class BenchmarkCase:
    """One of DynaFill's programs, and the peer that it is compared with."""

    title: str
    program: Program
    peer: Program | None = None
    peer_description: str = ""
    is_peer_equivalent: bool = True  # False if no program does the same job, and `peer` does only a part of it
    prerequisites: tuple[str, ...] = (CAPTURE_TITLE,)  # the titles of all cases whose output it reads
    derive_inputs: Callable[[Path], None] | None = None  # called with the working directory after `program`


CAPTURE_COMMAND = f"carla-capture run --sim builtin --town random:2027 --size {IMAGE_SIZE_PX}"
TRAIN_COMMAND = (
    f"dynafill-train --h5 {RECORDING_PATH} --val-h5 {VALIDATION_RECORDING_PATH} --config {TRAINING_CONFIG_PATH} "
    "--max-steps {step_count}"
)
COMMAND_NAMES = (
    "carla-capture",
    "dynafill-train",
    "dynafill-eval",
    "dynafill-run",
    "dynafill-localize",
    "dynafill-export",
)

HELP_CASES = [
    BenchmarkCase(
        f"`{name} --help`",
        ShellCommand(f"{name} --help"),
        ShellCommand("python -c 'import click'"),
        "none; importing click",
        is_peer_equivalent=False,
        prerequisites=(),
    )
    for name in COMMAND_NAMES
]

DATA_CASES = [
    BenchmarkCase(
        "`plan`",
        ShellCommand(f"carla-capture plan --map {MAP_PATH} --json plan.json"),
        PythonWorkload("plan-route", needs_carla=True),
        "networkx's route inspection on CARLA's lanes",
        prerequisites=(),
    ),
    BenchmarkCase(
        CAPTURE_TITLE,
        ShellCommand(f"{CAPTURE_COMMAND} --pairs {{frame_count}} --out {RECORDING_PATH}"),
        peer_description="none; [its servers alone](#capture)",
        prerequisites=(),
        derive_inputs=write_sparse_depth_frames,
    ),
    BenchmarkCase(
        "`merge`",
        ShellCommand(f"carla-capture merge {RECORDING_PATH} {VALIDATION_RECORDING_PATH} --out merged.h5"),
        PythonWorkload("copy-recording"),
        "h5py, frame by frame",
    ),
    BenchmarkCase(
        "`info`",
        ShellCommand(f"carla-capture info {RECORDING_PATH}"),
        PythonWorkload("count-classes"),
        "h5py, counting the labels",
    ),
    BenchmarkCase(
        "`check`",
        ShellCommand(f"carla-capture check {RECORDING_PATH}"),
        PythonWorkload("read-recording"),
        "none; h5py reading it",
        is_peer_equivalent=False,
    ),
    BenchmarkCase(
        "`preview`",
        ShellCommand(f"carla-capture preview {RECORDING_PATH} --max-frames {{frame_count}}"),
        PythonWorkload("write-preview", needs_carla=True),
        "h5py, OpenCV and Matplotlib",
    ),
    BenchmarkCase(
        EXPORT_TITLE,
        ShellCommand(f"carla-capture export {RECORDING_PATH} --out {EXPORT_DIRECTORY}"),
        PythonWorkload("export-frames"),
        "h5py and Pillow",
    ),
    BenchmarkCase(
        "`import`",
        ShellCommand(f"carla-capture import {EXPORT_DIRECTORY} --out imported.h5"),
        PythonWorkload("import-frames"),
        "OpenCV and h5py",
        prerequisites=(CAPTURE_TITLE, EXPORT_TITLE),
    ),
    BenchmarkCase(
        "loading pairs",
        PythonWorkload("paired-dataset"),
        PythonWorkload("exported-files"),
        "PNG and .npy files",
        prerequisites=(CAPTURE_TITLE, EXPORT_TITLE),
    ),
]

MODEL_COMMAND_CASES = [
    BenchmarkCase(
        "`dynafill-train`",
        ShellCommand(f"{TRAIN_COMMAND} --model fast --out fast-run"),
        PythonWorkload("train-released-network"),
        RELEASED_DYNAFILL,
    ),
    BenchmarkCase(
        "`dynafill-eval`",
        ShellCommand(f"dynafill-eval --model fast --h5 {RECORDING_PATH} --out scores"),
        PythonWorkload("score-frames"),
        "scikit-image around the same model",
    ),
    BenchmarkCase(
        "`dynafill-run`",
        ShellCommand(f"dynafill-run {RECORDING_PATH} --out inpainted"),
        PythonWorkload("inpaint-frames"),
        RELEASED_DYNAFILL,
    ),
    BenchmarkCase(
        "`dynafill-run --task depth`",
        ShellCommand(f"dynafill-run {SPARSE_DEPTH_DIRECTORY} --task depth --depth-scale {DEPTH_SCALE} --out dense"),
        PythonWorkload("complete-depth-files"),
        RELEASED_NLSPN,
    ),
    BenchmarkCase(
        LOCALIZE_TITLE,
        ShellCommand(
            f"dynafill-localize --database {RECORDING_PATH} --queries {RECORDING_PATH} "
            f"--query-step {QUERY_FRAME_STEP} --no-refine --out {LOCALIZATION_DIRECTORY}"
        ),
        PythonWorkload("localize-frames"),
        DINO_SEARCH,
    ),
    BenchmarkCase(
        "`dynafill-export`",
        ShellCommand("dynafill-export --size {export_size_px} --out step.onnx"),
        PythonWorkload("export-network {export_size_px}"),
        "`torch.onnx.export` of the same model",
        prerequisites=(),
    ),
]

CALL_CASES = [
    BenchmarkCase(
        "`Inpainter.step`", PythonWorkload("inpainter"), PythonWorkload("released-inpainter"), RELEASED_DYNAFILL
    ),
    BenchmarkCase(
        "`Segmenter.mask`",
        PythonWorkload("segmenter"),
        PythonWorkload("transformers-segmenter"),
        "transformers' DETR and SAM 2.1",
    ),
    BenchmarkCase("`Completer.complete`", PythonWorkload("completer"), PythonWorkload("nlspn"), RELEASED_NLSPN),
    BenchmarkCase(
        "`Localizer.locate`",
        PythonWorkload("localizer"),
        PythonWorkload("dino-search"),
        DINO_SEARCH,
        prerequisites=(CAPTURE_TITLE, LOCALIZE_TITLE),
    ),
]

CASES = [*HELP_CASES, *DATA_CASES, *MODEL_COMMAND_CASES, *CALL_CASES]
