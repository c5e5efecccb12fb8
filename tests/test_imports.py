"""What each entry point loads. `make lint` checks the direction of the imports."""

import pytest

from tests.support.commands import get_imported_modules

COMMAND_MODULES = [
    "carla_capture.cli",
    "dynafill.cli.train",
    "dynafill.cli.evaluate",
    "dynafill.cli.run",
    "dynafill.cli.export",
    "dynafill.cli.localize",
]
IMPORT_ALL_MODULES = """
import importlib, pkgutil, dynafill
for module in pkgutil.walk_packages(dynafill.__path__, "dynafill."):
    importlib.import_module(module.name)
"""


@pytest.mark.slow
def test_dynafill_loads_no_simulator():
    modules = get_imported_modules(IMPORT_ALL_MODULES)
    assert "dynafill.tasks.inpainting.models.fast.network" in modules
    assert modules & {"carla", "warp", "carla_capture"} == set()
    assert modules & {"torchmetrics", "transformers"} == set()  # They take seconds, and are loaded on first use.


@pytest.mark.parametrize("module", COMMAND_MODULES)
def test_help_loads_no_heavy_library(module):
    modules = get_imported_modules(
        f"import click; from {module} import main; click.Command.main(main, ['--help'], standalone_mode=False)"
    )
    assert "Usage:" in modules  # The help text precedes the module names on stdout.
    assert modules & {"torch", "carla", "warp", "numpy"} == set()
