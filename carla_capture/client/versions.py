"""Decides whether two servers can form a pair. CARLA only warns of a version mismatch, and its client crashes later."""

from typing import NamedTuple

from carla_capture.config import SimulatorType
from carla_capture.errors import CaptureError
from dynafill.recording.labels import Release, parse_release

OPAQUE_GLASS_RELEASE: Release = (0, 9, 16)  # in earlier releases, depth and labels pass through windows
PROXY_MESH_RELEASE: Release = (0, 9, 16)  # from this release on, depth and labels are rendered from proxy meshes
UNREAL_5_RELEASE: Release = (0, 10, 0)


class ReportedVersions(NamedTuple):
    """The version strings of one client and its server. A build from source reports a git hash."""

    client: str
    server: str


class ServerIdentity(NamedTuple):
    """What both servers of a pair are."""

    simulator: SimulatorType
    version: str  # as they report it
    release: Release  # which selects the tag numbering


def resolve_server_version(first: ReportedVersions, second: ReportedVersions, declared_version: str | None) -> Release:
    """Return the release of the servers that reported `first` and `second`.

    It must be `declared_version` (`--server-version`) if that is given, and otherwise the client's.
    """
    if first.server != second.server:
        raise CaptureError(f"the servers must have the same version, got {first.server} and {second.server}")
    server_release = parse_release(first.server)
    if server_release and server_release >= UNREAL_5_RELEASE:
        raise CaptureError(f"CARLA {first.server} has neither weather nor the classic towns: use 0.9.16")

    expected_release = parse_release(declared_version or first.client)
    if declared_version and server_release and server_release != expected_release:
        raise CaptureError(f"--server-version is {declared_version}, but the servers are {first.server}")
    if expected_release and (declared_version or server_release == expected_release):
        return expected_release

    suggested_version = ".".join(map(str, server_release)) if server_release else "X.Y.Z"
    raise CaptureError(
        f"the servers are version {first.server} and the client is {first.client}, which can crash it: "
        f"install the servers' own `carla` package, or try anyway with --server-version {suggested_version}"
    )
