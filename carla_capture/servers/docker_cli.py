"""Runs the short commands of Docker's client, and checks that its engine can run CARLA."""

import hashlib
import logging
import re
import shutil
import subprocess
from pathlib import Path

from carla_capture.errors import CaptureError
from carla_capture.system.subprocesses import get_last_line

logger = logging.getLogger(__name__)

DOCKERFILE_PATH = Path(__file__).with_name("server.Dockerfile")
DOCKER_TIMEOUT_S = 60.0
NVIDIA_RUNTIME = "nvidia"

# Lines of `docker info`. Depending on the release, its error is on either stream, and a generic line follows it.
VERSION_PATTERN = re.compile(r"Server Version: (?P<major>\d+)\.")
RUNTIMES_PATTERN = re.compile(r"^ *Runtimes:(?P<names>.*)", re.MULTILINE)
INFO_ERROR_PATTERN = re.compile(r"^ERROR: (?P<cause>.+)", re.MULTILINE)


def get_docker_major_version() -> int | None:
    """Return the major version of the Docker engine, or None if it reports none."""
    match = VERSION_PATTERN.search(_read_docker_info())
    return int(match["major"]) if match else None


def ensure_server_image() -> str:
    """Return the tag of the server image, after building it if Docker does not have it and could run it."""
    runtimes = RUNTIMES_PATTERN.search(_read_docker_info())
    if runtimes and NVIDIA_RUNTIME not in runtimes["names"].split():
        raise _build_docker_error(
            f"it has no `{NVIDIA_RUNTIME}` runtime, so install the NVIDIA Container Toolkit, "
            "run `sudo nvidia-ctk runtime configure --runtime=docker`, and restart Docker"
        )
    dockerfile = DOCKERFILE_PATH.read_bytes()
    tag = f"dynafill-carla:{hashlib.sha256(dockerfile).hexdigest()[:12]}"
    if run_docker("image", "inspect", tag).returncode != 0:
        logger.info("Building %s, which downloads CARLA", tag)
        if subprocess.run(["docker", "build", "--tag", tag, "-"], input=dockerfile).returncode != 0:
            raise _build_docker_error("it could not build the server's image")
    return tag


def run_docker(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    """Run a short `docker` command with `arguments`. A timeout is reported as a failed process."""
    command = ["docker", *arguments]
    try:
        return subprocess.run(command, capture_output=True, timeout=DOCKER_TIMEOUT_S, start_new_session=True)
    except subprocess.TimeoutExpired:
        message = f"it did not respond within {DOCKER_TIMEOUT_S:.0f} s"
        return subprocess.CompletedProcess(command, returncode=1, stdout=b"", stderr=message.encode())


def _read_docker_info() -> str:
    """Return the output of `docker info`, or raise `CaptureError` if Docker is not installed or not usable."""
    if not shutil.which("docker"):
        raise _build_docker_error("it is not installed")
    info = run_docker("info")
    output = b"\n".join([info.stdout, info.stderr]).decode(errors="replace")
    if info.returncode != 0:
        match = INFO_ERROR_PATTERN.search(output)
        cause = match["cause"] if match else get_last_line(info.stderr)
        raise _build_docker_error(cause or "`docker info` failed")
    return output


def _build_docker_error(cause: str) -> CaptureError:
    return CaptureError(f"cannot start CARLA with Docker: {cause}; --carla DIRECTORY and --sim builtin do not need it")
