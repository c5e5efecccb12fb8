import os

import pytest

from carla_capture.servers import server_pair
from tests.support.fake_executables import install_fake_executables


@pytest.fixture
def fake_directory(tmp_path, monkeypatch):
    """The directory of the fake executables, which is first on the PATH. Its CarlaUE4.sh logs its launch and exits."""
    directory = tmp_path / "carla"
    install_fake_executables(directory)
    # Each waits for the other, because the first exit ends the attempt.
    (directory / "CarlaUE4.sh").write_text(
        'echo "$NVIDIA_VISIBLE_DEVICES $*" >> launches; until [ $(wc -l < launches) -ge 2 ]; do sleep 0.01; done'
    )
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    monkeypatch.setattr(server_pair, "enter_loopback_namespace", lambda: True)  # The test process must stay outside.
    monkeypatch.setattr(server_pair, "STARTUP_POLL_INTERVAL_S", 0.01)
    return directory
