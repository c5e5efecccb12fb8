"""Finds the cause of a server's exit in its output, whose last line is usually a usage hint or a signal's name."""

import re
from typing import NamedTuple

from carla_capture.system.subprocesses import get_last_line

MAX_MESSAGE_LENGTH = 1000  # characters

# The first fatal error, with up to three continuation lines. A plain "error" would also match harmless lines.
FATAL_ERROR_PATTERN = re.compile(
    r"""
    ^(?: docker: | terminat(?:e|ing)\b | .*(?:LowLevelFatalError|Fatal\ error|Assertion\ failed) ).*
    (?: \n (?! Signal\ \d+\ caught | .*'docker\ run\ --help' ) .+ ){0,3}
    """,
    re.MULTILINE | re.VERBOSE,
)
PORT_CONFLICT_PATTERN = re.compile("port is already allocated|address already in use")
# `docker run` could not run the command. The container's own exit code is always that of SIGKILL.
DOCKER_FAILURE_EXIT_CODES = (125, 126, 127)
VULKAN_HINT = "a server that exits immediately most likely finds no Vulkan driver, and --sim builtin needs no GPU"


class ExitReport(NamedTuple):
    """Why a server exited."""

    message: str  # from its output
    hint: str | None = None  # the likely cause, if it exited during startup and `message` names none
    is_retryable: bool = True  # whether another launch with the same setup may succeed


def diagnose_carla_exit(output: bytes) -> ExitReport:
    """Return the report on a CARLA server that exited after it wrote `output`."""
    match = FATAL_ERROR_PATTERN.search(output.decode(errors="replace"))
    if not match:
        return ExitReport(get_last_line(output), VULKAN_HINT)
    return ExitReport(" ".join(match[0].split())[:MAX_MESSAGE_LENGTH])


def diagnose_container_exit(exit_code: int, output: bytes) -> ExitReport:
    """Return the report on a `docker run` of CARLA that wrote `output` and exited with `exit_code`."""
    report = diagnose_carla_exit(output)
    if exit_code not in DOCKER_FAILURE_EXIT_CODES:
        return report
    return ExitReport(report.message, is_retryable=bool(PORT_CONFLICT_PATTERN.search(report.message)))
