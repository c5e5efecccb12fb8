"""`carla-capture run` rejects invalid options with one line, before it writes anything."""

import pytest

from carla_capture.cli import capture_request
from tests.support.captures import assert_run_is_rejected, list_file_names
from tests.support.commands import run_in_process


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--town", "Atlantis"), "unknown town 'Atlantis'"),
        (("--map", "none.xodr"), "does not exist"),
        (("--size", 100000), "size"),
        (("--sise", 64), "--size"),
        (("--out", "none/a.h5"), "no such directory"),
        (("--servers", "127.0.0.1:2000"), "HOST:PORT,HOST:PORT"),
        (("--gpus", "a"), "--gpus must be"),
        (("--carla", "."), "--carla cannot be combined with --sim builtin"),
        (("--carla", ".", "--ray", "auto"), "--carla cannot be combined with --sim builtin"),
        (("--gpus", "0"), "--gpus cannot be combined with --sim builtin"),
        (("--gpus", "0", "--servers", "127.0.0.1:1,127.0.0.1:2"), "--gpus cannot be combined with --servers"),
        (("--skip-checks",), "--skip-checks has no effect"),
        (("--wait", "0"), "--wait requires --servers"),
        (("--allow-network-exposure",), "--allow-network-exposure has no effect"),
        (("--passes", 2, "--pairs", 10), "`passes` has no effect with `pairs`"),
        (("--shard", "9/8"), "K/N"),
        (("--town", "Town01, town02"), "several towns need"),
        (("--town", "Town01,Town02", "--shard", "1/1"), "2 towns need"),
        (("--ray", "auto", "--shard", "1/2"), "--ray cannot be combined with --shard"),
        (("--jobs", "2"), "--jobs requires --ray"),
        (("--ray", ""), "needs an address"),
    ],
)
def test_run_rejects_invalid_options(tmp_path, options, expected_message):
    assert expected_message in assert_run_is_rejected("--sim", "builtin", *options, cwd=tmp_path)
    assert list_file_names(tmp_path) == []


@pytest.mark.parametrize(
    ("config_text", "expected_message"),
    [
        ("mount_m: [.nan, 0, 1.8]", "mount_m"),
        ("sede: 3", "unknown field `sede`"),
        ("weathers: [Snow]", "unknown weather 'Snow'"),
        ("town: [Town01, Town02]", "several towns need"),
        ("town: []", "town"),
        ("restart_loads: 3", "`restart_loads` has no effect"),
        ("seed: [", "invalid setting"),
    ],
)
def test_run_rejects_invalid_config_files(tmp_path, config_text, expected_message):
    (tmp_path / "a.yaml").write_text(config_text)
    assert expected_message in assert_run_is_rejected("--sim", "builtin", "--config", "a.yaml", cwd=tmp_path)
    assert list_file_names(tmp_path) == ["a.yaml"]


@pytest.mark.parametrize("command", ["run", "doctor"])
def test_traffic_manager_that_cannot_be_isolated_is_rejected(tmp_path, monkeypatch, command):
    monkeypatch.setattr(capture_request, "CAN_ISOLATE_LISTENERS", False)
    result = run_in_process("carla-capture", command, "--sim", "builtin", cwd=tmp_path)
    assert "--allow-network-exposure" in result.stderr
    assert list_file_names(tmp_path) == []


def test_doctor_does_not_overwrite_an_existing_plot(tmp_path):
    (tmp_path / "photo.png").write_text("content")
    result = run_in_process("carla-capture", "doctor", "--sim", "builtin", "--plot", "photo.png", cwd=tmp_path)
    assert "choose another --plot" in result.stderr
    assert (tmp_path / "photo.png").read_text() == "content"
