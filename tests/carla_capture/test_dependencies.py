"""The modules that the capture pipeline loads."""

import pytest

from tests.support.commands import get_imported_modules

IMPORT_PIPELINE = """
import importlib, pathlib, carla_capture
root = pathlib.Path(carla_capture.__file__).parent
for path in root.rglob("*.py"):
    parts = path.relative_to(root).with_suffix("").parts
    if parts[0] != "townsim" and not parts[-1].startswith("__"):
        importlib.import_module(".".join(["carla_capture", *parts]))
"""
ALLOWED_DYNAFILL_PACKAGES = {"common", "geometry", "image", "io", "recording", "datasets", "sensors"}


@pytest.fixture(scope="module")
def imported_modules():
    modules = get_imported_modules(IMPORT_PIPELINE)
    assert "carla_capture.pipeline.supervisor" in modules
    return modules


def test_pipeline_imports_neither_torch_nor_townsim(imported_modules):
    assert not imported_modules & {"torch", "warp", "carla_capture.townsim"}


def test_worker_processes_import_no_planning_libraries():
    """Each drive starts two workers, and these libraries would triple their startup time."""
    modules = get_imported_modules("import carla_capture.client.measurements, carla_capture.client.worlds")
    assert not modules & {"scipy", "networkx"}


def test_pipeline_imports_only_the_data_layers_of_dynafill(imported_modules):
    packages = {name.split(".")[1] for name in imported_modules if name.startswith("dynafill.")}
    assert packages <= ALLOWED_DYNAFILL_PACKAGES
