"""Format version checks and migrations."""

from pathlib import Path

import numpy as np
import pytest

from dynafill.common.errors import DynaFillError
from dynafill.common.format_versions import migrate_contents, validate_format_version

PATH = Path("run.json")
MIGRATIONS = {1: lambda steps: [*steps, "1 to 2"], 2: lambda steps: [*steps, "2 to 3"]}


@pytest.mark.parametrize("version", [2, "2", np.int64(2)])
def test_version_is_accepted_in_each_stored_type(version):
    assert validate_format_version(PATH, version, 2) == 2


@pytest.mark.parametrize(("version", "expected_steps"), [(1, ["1 to 2", "2 to 3"]), (2, ["2 to 3"]), (3, [])])
def test_migrations_run_in_order_from_the_stored_version(version, expected_steps):
    assert migrate_contents([], PATH, version, 3, MIGRATIONS) == expected_steps


@pytest.mark.parametrize("version", [0, 4, None, "new"])
def test_unsupported_version_is_rejected(version):
    with pytest.raises(DynaFillError, match=f"has format version {version}; this release reads version 1 or 2 or 3"):
        migrate_contents([], PATH, version, 3, MIGRATIONS)
