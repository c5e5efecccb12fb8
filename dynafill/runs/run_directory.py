"""The files of a run directory, its manifest, and the lookup of runs and included models by name."""

import shlex
from collections.abc import Container
from pathlib import Path

import msgspec

from dynafill.common.errors import DynaFillError
from dynafill.common.files import write_file_atomically
from dynafill.config.training import TrainingConfig
from dynafill.runs.data_selection import DataSelection
from dynafill.runs.migrations import migrate_manifest
from dynafill.runs.panorama_selection import PanoramaSelection

RUNS_DIRECTORY = Path("runs")
INCLUDED_MODELS_DIRECTORY = Path(__file__).parents[1] / "weights"

MANIFEST_FILE_NAME = "run.json"
WEIGHTS_FILE_NAME = "model.safetensors"
CHECKPOINT_FILE_NAME = "last.ckpt"
FOOTAGE_FILE_NAME = "footage.h5"
PARTIAL_FOOTAGE_FILE_NAME = "footage.tmp"  # until the footage is complete
SNAPSHOTS_DIRECTORY_NAME = "snapshots"


class RunManifest(msgspec.Struct, frozen=True):
    """The contents of run.json: a run's config and its data."""

    format_version: int
    config: TrainingConfig = msgspec.field(name="settings")
    training: tuple[DataSelection, ...]
    validation: tuple[DataSelection, ...]
    inherited: tuple[DataSelection, ...] = ()  # what the initial weights were trained on
    inherited_pixel_count: int = msgspec.field(default=0, name="inherited_pixels")  # of their largest frames
    panoramas: tuple[PanoramaSelection, ...] = ()  # those of the initial weights, and then those of `config.panoramas`

    @property
    def is_imported(self) -> bool:
        """Whether the weights are other authors', whose training data is unknown."""
        return not self.training


def write_manifest(manifest: RunManifest, run_directory: Path) -> None:
    """Write `manifest` into `run_directory` atomically."""
    contents = msgspec.json.format(msgspec.json.encode(manifest), indent=0)
    write_file_atomically(run_directory / MANIFEST_FILE_NAME, contents)


def find_snapshot_run(directory: Path) -> Path | None:
    """Return the run directory of which `directory` is a snapshot, or None if it is no snapshot."""
    has_only_weights = (directory / WEIGHTS_FILE_NAME).is_file() and not (directory / MANIFEST_FILE_NAME).exists()
    parent_directory = directory.resolve().parent
    return parent_directory.parent if has_only_weights and parent_directory.name == SNAPSHOTS_DIRECTORY_NAME else None


def find_manifest_path(run_directory: Path) -> Path:
    """Return the path of the manifest of `run_directory`, which may not exist. A snapshot has that of its run."""
    return (find_snapshot_run(run_directory) or run_directory) / MANIFEST_FILE_NAME


def read_manifest(run_directory: Path) -> RunManifest:
    """Read the manifest of `run_directory`, which may be a snapshot, migrated to the current format."""
    path = find_manifest_path(run_directory)
    if not path.is_file():
        if any((run_directory / name).exists() for name in (FOOTAGE_FILE_NAME, PARTIAL_FOOTAGE_FILE_NAME)):
            raise DynaFillError(
                f"{run_directory} has not begun training: if its command has stopped, repeat it with its --footage"
            )
        raise DynaFillError(f"{run_directory} is not a run: it has no {MANIFEST_FILE_NAME}")
    try:
        values = msgspec.json.decode(path.read_bytes(), type=dict)
        return msgspec.convert(migrate_manifest(values, path), RunManifest)
    except msgspec.MsgspecError as error:
        raise DynaFillError(f"{path} is damaged: {error}") from None


def format_resume_command(run_directory: Path) -> str:
    """Return the shell command that resumes `run_directory`."""
    return shlex.join(["dynafill-train", "--resume", "--out", str(run_directory)])


def find_model_directory(name_or_path: str | Path) -> Path:
    """Return the directory of the included model that the string `name_or_path` names, or else it as a path."""
    # `glob` would hide a failure to list the directory, such as exhausted file descriptors.
    included_names = {path.name for path in INCLUDED_MODELS_DIRECTORY.iterdir() if (path / MANIFEST_FILE_NAME).exists()}
    if name_or_path not in included_names:
        return Path(name_or_path)
    if Path(name_or_path, MANIFEST_FILE_NAME).exists():
        raise DynaFillError(
            f"{name_or_path} is both an included model and a run in the current directory: "
            f"write ./{name_or_path} for the run, or rename it"
        )
    return INCLUDED_MODELS_DIRECTORY / name_or_path


def resolve_run_directory(model: str, model_names: Container[str]) -> Path:
    """Return the directory that the --model value `model` selects.

    One of `model_names` selects the included weights or, if there are none, the model's newest run. Any other value
    is a path.
    """
    directory = find_model_directory(model)
    if model in model_names and not directory.is_dir():
        try:
            return find_newest_run(CHECKPOINT_FILE_NAME, model=model, needs_weights=True)
        except DynaFillError as error:
            raise DynaFillError(f"{model} has no included weights, and {error}") from None
    return directory


def find_newest_run(
    marker_file_name: str, task: str | None = None, model: str | None = None, *, needs_weights: bool = False
) -> Path:
    """Return the run in runs/ whose file `marker_file_name` was written last, among those of `task` and `model`.

    `needs_weights` excludes the runs that have not reached their first validation, which writes the weights. It
    includes the imported runs, which have no checkpoint.
    """
    marker_paths = list(RUNS_DIRECTORY.glob(f"*/{marker_file_name}"))
    if needs_weights:
        weights_paths = RUNS_DIRECTORY.glob(f"*/{WEIGHTS_FILE_NAME}")
        marker_paths += [path for path in weights_paths if not path.with_name(marker_file_name).exists()]
    for marker_path in sorted(marker_paths, key=lambda path: path.stat().st_mtime, reverse=True):
        if needs_weights and not marker_path.with_name(WEIGHTS_FILE_NAME).exists():
            continue
        if task is None and model is None:
            return marker_path.parent
        config = read_manifest(marker_path.parent).config
        if task in (None, config.task) and model in (None, config.model):
            return marker_path.parent
    filters = "".join(f"{value!r} " for value in (task, model) if value)
    raise DynaFillError(f"there is no {filters}run in {RUNS_DIRECTORY}/: train one, or name its directory")
