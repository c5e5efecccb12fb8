"""Checks the format version of a stored file, and migrates the contents of older versions."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from dynafill.common.errors import DynaFillError


def validate_format_version(
    path: Path,
    version: object,
    current_version: int,
    older_versions: Iterable[int] = (),
    *,
    error_type: type[DynaFillError] = DynaFillError,
) -> int:
    """Return `version` as an int, or raise an error if it is not supported.

    Args:
        path: The file, which the error message names.
        version: The version as the file stores it: a number, a string, or None if it is missing.
        current_version: The version that this release writes.
        older_versions: The other versions that this release reads.
        error_type: The exception class to raise.
    """
    supported_versions = sorted({*older_versions, current_version})
    for supported_version in supported_versions:
        if version in (supported_version, str(supported_version)):
            return supported_version
    supported_text = " or ".join(map(str, supported_versions))
    raise error_type(f"{path} has format version {version}; this release reads version {supported_text}")


def migrate_contents[Contents](
    contents: Contents,
    path: Path,
    version: object,
    current_version: int,
    migrations: Mapping[int, Callable[[Contents], Contents]],
) -> Contents:
    """Convert `contents`, read from `path` in format `version`, to `current_version`.

    `migrations[n]` converts contents from version n to version n + 1. A version without a migration is rejected.
    """
    stored_version = validate_format_version(path, version, current_version, migrations)
    for source_version in range(stored_version, current_version):
        contents = migrations[source_version](contents)
    return contents
