"""A server that does not start is reported by its cause. The outputs have the form of Docker's and Unreal Engine's."""

import pytest

from tests.support.captures import assert_run_is_rejected

NO_DAEMON = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
NO_PERMISSION = "permission denied while trying to connect to the Docker daemon socket at unix:///var/run/docker.sock"
HOOK_FAILURE = """docker: Error response from daemon: OCI runtime create failed: stderr: Auto-detected mode as 'legacy'
nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown.
See 'docker run --help'."""
PORT_CONFLICT = "docker: Error response from daemon: Bind for 127.0.0.1:20000 failed: port is already allocated"
ENGINE_CRASH = """4.26.2-0+++UE4+Release-4.26 522 0
error: XDG_RUNTIME_DIR not set in the environment.
LowLevelFatalError [File:Unknown] [Line: 1214]
GameThread timed out waiting for RenderThread after 60.00 secs
Signal 11 caught.
Malloc Size=65538 LargeMemoryPoolOffset=65554
Segmentation fault (core dumped)"""


def build_failing_script(exit_code, stdout="", stderr=""):
    return f"cat <<'END'\n{stdout}\nEND\ncat >&2 <<'END'\n{stderr}\nEND\nexit {exit_code}\n"


def run_failing_capture(fake_directory):
    return assert_run_is_rejected("--sim", "carla", cwd=fake_directory.parent)


def count_failed_attempts(fake_directory):
    return (fake_directory.parent / "town01.h5.logs/events.log").read_text().count("cannot start")


def test_missing_nvidia_runtime_is_reported_before_the_build(fake_directory, monkeypatch):
    monkeypatch.setenv("FAKE_DOCKER_RUNTIME", "")
    assert "nvidia-ctk runtime configure --runtime=docker" in run_failing_capture(fake_directory)
    assert not (fake_directory / "built").exists()


@pytest.mark.parametrize("cause", [NO_DAEMON, NO_PERMISSION], ids=["no daemon", "no permission"])
@pytest.mark.parametrize(
    ("stdout", "stderr"),
    [
        ("Client:\n Context: default\n\nServer:\nERROR: {}", "errors pretty printing info"),
        ("Client:\n Context: default\n\nServer:", "ERROR: {}\nerrors pretty printing info"),
        ("Client:\n Context: default\n\nServer:", "{}"),
    ],
    ids=["stdout", "stderr", "no prefix"],
)
def test_failure_of_docker_info_is_reported_by_its_cause(fake_directory, cause, stdout, stderr):
    script = build_failing_script(1, stdout.format(cause), stderr.format(cause))
    (fake_directory / "info.override").write_text(script)
    message = run_failing_capture(fake_directory)
    assert cause in message
    assert "pretty printing" not in message


@pytest.mark.parametrize("exit_code", [125, 127])
def test_failure_of_docker_run_is_reported_without_a_retry(fake_directory, exit_code):
    (fake_directory / "run.override").write_text(build_failing_script(exit_code, stderr=HOOK_FAILURE))
    message = run_failing_capture(fake_directory)
    assert "driver not loaded" in message
    assert "--help" not in message
    assert "Vulkan" not in message
    assert count_failed_attempts(fake_directory) == 1


def test_port_conflict_is_retried(fake_directory):
    (fake_directory / "run.override").write_text(build_failing_script(125, stderr=PORT_CONFLICT))
    assert "Vulkan" not in run_failing_capture(fake_directory)
    assert count_failed_attempts(fake_directory) == 3


def test_engine_crash_is_reported_by_its_fatal_error(fake_directory):
    (fake_directory / "CarlaUE4.sh").write_text(build_failing_script(139, ENGINE_CRASH))
    message = run_failing_capture(fake_directory)
    assert "GameThread timed out" in message
    assert "XDG_RUNTIME_DIR" not in message
    assert "Vulkan" not in message
    assert count_failed_attempts(fake_directory) == 3


def test_output_of_an_earlier_launch_is_not_reported(fake_directory):
    log_directory = fake_directory.parent / "town01.h5.logs"
    log_directory.mkdir()
    for name in ("traffic", "empty"):
        (log_directory / f"{name}-server.log").write_text(f"{ENGINE_CRASH}\n")
    message = run_failing_capture(fake_directory)
    assert "GameThread" not in message
    assert "Segmentation fault" not in message
    assert "Vulkan" in message
