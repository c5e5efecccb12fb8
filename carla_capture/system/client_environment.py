"""Runs `carla-capture` under Python 3.12, the last version for which CARLA's client has a build.

Where `carla` is missing, uv provisions an environment in the user's cache, and the whole command is executed again
there. The supervisor needs the client as much as its workers do, so no part of the command stays behind.
"""

import hashlib
import importlib.metadata
import importlib.util
import logging
import os
import platform
import subprocess
import sys
from pathlib import Path

from carla_capture.errors import CaptureError

CLIENT_PYTHON_VERSION = "3.12"
INTERPRETER_VARIABLE = "DYNAFILL_CAPTURE_PYTHON"
PROJECT_PACKAGES = ("carla_capture", "dynafill", "town_graphs")
REQUIREMENTS_PATH = Path(__file__).with_name("requirements.txt")
PACKAGE_ROOT = Path(__file__).resolve().parents[2]
COMPLETION_MARKER = "provisioned"
MAX_CAUSE_LENGTH = 300  # characters of uv's own error message
OUTER_PATH_VARIABLES = ("PYTHONPATH", "PYTHONHOME")  # Their extension modules are built for another Python.

logger = logging.getLogger(__name__)


def ensure_carla_client() -> None:
    """Return if `carla` is importable; otherwise replace this process with the same command under Python 3.12."""
    client_spec = importlib.util.find_spec("carla")
    if client_spec and client_spec.origin:  # A plain directory, such as CARLA's PythonAPI/carla, has no origin.
        return
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise CaptureError(
            f"this command needs CARLA's client, which is provisioned on x86-64 Linux only, not on "
            f"{platform.machine()} {platform.system()}; on x86-64 Windows, install DynaFill under Python 3.12"
        )

    requirements = read_requirements()
    directory = get_environment_directory(requirements)
    if Path(sys.prefix).resolve() == directory.resolve():
        raise CaptureError(f"the carla package is missing from {directory}; delete that directory and run this again")
    if not is_provisioned(directory):
        provision_environment(directory, requirements)

    interpreter = str(directory / "bin/python")
    sys.stdout.flush()
    # exec keeps the process id, so signals and the exit code reach the same process as before.
    os.execve(interpreter, [interpreter, "-P", "-m", "carla_capture", *sys.argv[1:]], get_isolated_variables())


def read_requirements() -> str:
    """Return capture's requirements, with this environment's version of Ray if it has the `ray` extra."""
    requirements = REQUIREMENTS_PATH.read_text()
    if importlib.util.find_spec("ray"):
        requirements += f"ray=={importlib.metadata.version('ray')}\n"
    return requirements


def get_environment_directory(requirements: str) -> Path:
    """Return the cache directory for `requirements`. Each installation has its own, which links to its packages."""
    import platformdirs

    digest = hashlib.sha256(requirements.encode() + bytes(PACKAGE_ROOT)).hexdigest()
    return platformdirs.user_cache_path("dynafill").absolute() / f"capture-{digest[:12]}"


def get_isolated_variables() -> dict[str, str]:
    """Return the environment variables without those that add this interpreter's packages to the path."""
    return {name: value for name, value in os.environ.items() if name not in OUTER_PATH_VARIABLES}


def is_provisioned(directory: Path) -> bool:
    """Return whether the environment in `directory` is complete and its base interpreter still exists."""
    return (directory / COMPLETION_MARKER).exists() and (directory / "bin/python").exists()


def provision_environment(directory: Path, requirements: str) -> None:
    """Create the environment in `directory` and install `requirements`, unless another process does so first."""
    from filelock import FileLock

    # A warning goes to stderr, so it stays out of a result that the user redirects.
    logger.warning("CARLA's client needs Python %s: setting that up once in %s", CLIENT_PYTHON_VERSION, directory)
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory.with_suffix(".lock")).acquire()
    except OSError as error:
        raise CaptureError(f"cannot write to the cache ({error}); set XDG_CACHE_HOME to a writable directory") from None

    with lock:
        if is_provisioned(directory):
            return
        create_virtual_environment(directory)
        install_requirements(directory, requirements)
        for package in PROJECT_PACKAGES:
            (get_site_packages(directory) / package).symlink_to(PACKAGE_ROOT / package)
        (directory / COMPLETION_MARKER).touch()


def get_site_packages(directory: Path) -> Path:
    """Return the package directory of the Python 3.12 environment in `directory`."""
    return directory / f"lib/python{CLIENT_PYTHON_VERSION}/site-packages"


def create_virtual_environment(directory: Path) -> None:
    """Create an empty Python 3.12 environment in `directory`. uv downloads an interpreter if it finds none."""
    interpreter = os.environ.get(INTERPRETER_VARIABLE) or CLIENT_PYTHON_VERSION
    remedy = f"set {INTERPRETER_VARIABLE} to the path of a Python {CLIENT_PYTHON_VERSION} interpreter"
    run_uv(["venv", "--clear", "--no-project", "--python", interpreter, str(directory)], remedy)
    if not get_site_packages(directory).is_dir():
        raise CaptureError(f"{interpreter} is not Python {CLIENT_PYTHON_VERSION}; {remedy}")


def install_requirements(directory: Path, requirements: str) -> None:
    """Install the text of a requirements file, `requirements`, into the environment in `directory`."""
    requirements_path = directory / "requirements.txt"
    requirements_path.write_text(requirements)
    remedy = (
        "connect to the package index, set UV_DEFAULT_INDEX to a mirror, or set UV_OFFLINE=1 and UV_FIND_LINKS to a "
        f"directory of wheels for {REQUIREMENTS_PATH}"
    )
    run_uv(["pip", "install", "--python", str(directory), "--requirements", str(requirements_path)], remedy)


def run_uv(arguments: list[str], remedy: str) -> None:
    """Run uv with `arguments`. If it fails, raise an error that ends in `remedy`, which names what to supply."""
    try:
        from uv import find_uv_bin
    except ModuleNotFoundError:
        raise CaptureError("the carla package is missing, and so is uv, which provisions it: pip install uv") from None

    # uv aborts on an inactive pyenv shim named python3.12, and PYENV_VERSION activates it.
    variables = get_isolated_variables() | {"PYENV_VERSION": CLIENT_PYTHON_VERSION}
    shows_progress = sys.stderr.isatty()
    quiet_options = [] if shows_progress else ["--quiet"]
    result = subprocess.run(
        [find_uv_bin(), *quiet_options, *arguments],
        env=variables,
        stderr=None if shows_progress else subprocess.PIPE,
        text=True,
    )
    if result.returncode != 0:
        cause = "" if shows_progress else f" ({' '.join(result.stderr.split())[:MAX_CAUSE_LENGTH]})"
        raise CaptureError(f"`uv {arguments[0]}` failed to set up CARLA's client{cause}; {remedy}")
