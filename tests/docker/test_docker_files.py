"""Checks of the Docker files that need no Docker engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from carla_capture.cli import main as capture_command
from dynafill.cli.train import main as train_command

ROOT = Path(__file__).parents[2]
SERVER_DOCKERFILE = ROOT / "docker/server.Dockerfile"
PORTS = {"traffic": 2000, "empty": 2010}
ENGINE_INI = """\
[/Script/EngineSettings.GameMapsSettings]
GameDefaultMap=/Game/Carla/Maps/Town10HD_Opt.Town10HD_Opt
[/Script/Engine.RendererSettings]
r.CustomDepth=3
r.DefaultFeature.AntiAliasing=2
[/Script/Engine.PhysicsSettings]
MaxSubsteps=10
"""


def run_tool(name, *arguments, **variables):
    program = shutil.which(name)
    if not program:
        pytest.skip(f"{name} is not on PATH; .ci/run shows how to install it")
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home())} | variables
    result = subprocess.run([program, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def resolve_compose(*options, **variables):
    arguments = ("--file", "docker/compose.yaml", "--env-file", os.devnull, *options, "config", "--format", "json")
    return json.loads(run_tool("docker-compose", *arguments, **variables))


def find_instructions(path, keyword):
    return re.findall(rf"^{keyword} (.*)", path.read_text().replace("\\\n", ""), re.MULTILINE)


@pytest.fixture(scope="module")
def config():
    return resolve_compose("--profile", "train")


@pytest.mark.parametrize("name", ["docker/Dockerfile", "docker/server.Dockerfile"])
def test_dockerfiles_pass_the_linter(name):
    run_tool("tally", "lint", "--no-config", "--slow-checks", "off", "--fail-level", "warning", name)


def test_server_image_meets_the_launcher_requirements():
    assert SERVER_DOCKERFILE.resolve().is_relative_to(ROOT / "carla_capture")  # The wheel ships this file.
    assert not find_instructions(SERVER_DOCKERFILE, "(?:COPY|ADD|ENTRYPOINT|HEALTHCHECK)")
    assert find_instructions(SERVER_DOCKERFILE, "USER")[-1] == "carla"
    manifests = [json.loads(text) for text in re.findall(r"echo '(.*?)'", SERVER_DOCKERFILE.read_text())]
    assert [manifest["ICD"]["library_path"] for manifest in manifests] == ["libGLX_nvidia.so.0", "libEGL_nvidia.so.0"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_engine_settings_are_written_to_their_section(tmp_path, newline):
    (script,) = [text for text in find_instructions(SERVER_DOCKERFILE, "RUN") if "DefaultEngine.ini" in text]
    ini = tmp_path / "CarlaUE4/Config/DefaultEngine.ini"
    ini.parent.mkdir(parents=True)
    ini.write_text(ENGINE_INI, newline=newline)
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True)
    sections = ini.read_text().split("[")[1:]
    maps, renderer, physics = [section.split()[1:] for section in sections]
    assert maps == ["GameDefaultMap=/Game/Carla/Maps/Town01.Town01"]
    assert {"r.CustomDepth=3", "r.Streaming.FullyLoadUsedTextures=1"} < set(renderer)
    assert [line for line in renderer if "AntiAliasing" in line] == ["r.DefaultFeature.AntiAliasing=1"]
    assert physics == ["MaxSubsteps=10"]

    ini.write_text(ENGINE_INI.replace("RendererSettings", "Renamed"))
    assert subprocess.run(["sh", "-c", script], cwd=tmp_path).returncode


@pytest.mark.parametrize(("name", "port"), PORTS.items())
def test_server_service_has_no_published_port_or_health_check(config, name, port):
    server = config["services"][name]
    default_command = json.loads(find_instructions(SERVER_DOCKERFILE, "CMD")[0])
    assert server["command"] == [option.replace("-port=2000", f"-port={port}") for option in default_command]
    assert "ports" not in server
    assert all(config["networks"][network]["internal"] for network in server["networks"])
    assert server["restart"] == "unless-stopped"
    assert "healthcheck" not in server


def test_each_service_sees_one_gpu(config):
    overridden = resolve_compose("--profile", "train", TRAFFIC_GPU="1", EMPTY_GPU="2", TRAIN_GPU="3")
    for resolved, expected in ((config, ["0", "0", "0"]), (overridden, ["1", "2", "3"])):
        services = [resolved["services"][name] for name in (*PORTS, "train")]
        assert [service["environment"]["NVIDIA_VISIBLE_DEVICES"] for service in services] == expected
        assert {service["runtime"] for service in services} == {"nvidia"}


def test_traffic_manager_reaches_only_the_servers(config):
    services = config["services"]
    (network,) = services["capture"]["networks"]
    assert config["networks"][network]["internal"]
    assert {name for name in services if network in services[name].get("networks", ())} == {*PORTS, "capture"}
    assert "ports" not in services["capture"]


def test_commands_parse(config):
    def parse_capture_options(resolved):
        assert resolved["services"]["capture"]["command"][:2] == ["carla-capture", "run"]
        return (
            capture_command.commands["run"].make_context("run", resolved["services"]["capture"]["command"][2:]).params
        )

    default = parse_capture_options(config)
    assert (default["servers"], default["town"], default["pairs"]) == ("traffic:2000,empty:2010", "Town01", None)
    overridden = parse_capture_options(resolve_compose(TOWN="Town02", PAIRS="100000", CAPTURE_ARGS="--sync pose"))
    assert (overridden["town"], overridden["pairs"], overridden["sync"]) == ("Town02", 100000, "pose")
    program, option, _ = config["services"]["train"]["command"]
    assert program == "dynafill-train"
    assert any(option in parameter.opts for parameter in train_command.params)


def test_files_belong_to_the_user(tmp_path):
    services = resolve_compose("--profile", "train", DATA=str(tmp_path), HOST_UID="1234", HOST_GID="56")["services"]
    for service in (services["capture"], services["train"]):
        (volume,) = service["volumes"]
        assert (service["user"], volume["source"]) == ("1234:56", str(tmp_path))
        assert volume["target"] == find_instructions(ROOT / "docker/Dockerfile", "WORKDIR")[-1]
        assert not volume["bind"].get("create_host_path")


def test_training_starts_only_with_its_profile(config):
    assert set(resolve_compose()["services"]) == {*PORTS, "capture"}
    for service in config["services"].values():
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
