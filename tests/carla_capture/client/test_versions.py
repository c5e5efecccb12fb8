"""Which versions of the client and the two servers can capture together."""

import pytest

from carla_capture.client.versions import ReportedVersions, resolve_server_version
from carla_capture.errors import CaptureError

CLIENT_VERSION = "0.9.16"


@pytest.mark.parametrize(
    ("server_version", "declared_version", "expected_release"),
    [("0.9.16", None, (0, 9, 16)), ("294096eb1", "0.9.14", (0, 9, 14))],
)
def test_release_is_the_clients_or_the_declared_one(server_version, declared_version, expected_release):
    versions = ReportedVersions(CLIENT_VERSION, server_version)
    assert resolve_server_version(versions, versions, declared_version) == expected_release


@pytest.mark.parametrize(
    ("first_version", "second_version", "declared_version", "expected_message"),
    [
        ("0.9.16", "0.9.15", None, "must have the same version"),
        ("0.10.0", "0.10.0", "0.10.0", "neither weather"),
        ("0.9.15", "0.9.15", None, "--server-version 0.9.15"),
        ("0.9.15", "0.9.15", "0.9.13", "but the servers are 0.9.15"),
        ("294096eb1", "294096eb1", None, "--server-version X.Y.Z"),
    ],
)
def test_incompatible_versions_are_rejected(first_version, second_version, declared_version, expected_message):
    first = ReportedVersions(CLIENT_VERSION, first_version)
    second = ReportedVersions(CLIENT_VERSION, second_version)
    with pytest.raises(CaptureError, match=expected_message):
        resolve_server_version(first, second, declared_version)
