"""Turns the options of `run` and `doctor` into a configuration, a map, and a way to reach the servers."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from carla_capture.cli.options import read_map_file
from carla_capture.config import CaptureConfig, SimulatorType, load_capture_config
from carla_capture.errors import NetworkExposureError
from carla_capture.planning.shards import create_shard_config, parse_shard
from carla_capture.servers.launchers import TownsimLauncher, select_launcher
from carla_capture.servers.server_pair import SERVER_NAMES, ExternalServers, ManagedServers, ServerPairFactory
from carla_capture.system.listener_isolation import CAN_ISOLATE_LISTENERS
from carla_capture.system.network import parse_server_addresses
from town_graphs.catalogue import normalize_town_name, town_opendrive
from town_graphs.lanes import read_opendrive

GPU_ID_PATTERN = re.compile(r"[0-9]{1,3}|GPU-[0-9a-f-]+")


@dataclass(frozen=True, kw_only=True)
class CaptureOptions:
    """The values of the command-line options. None means that an option was not given."""

    town: str | None
    map_path: Path | None
    simulator_name: str
    carla_directory: Path | None
    allow_network_exposure: bool
    gpus: str | None
    servers: str | None
    wait_s: float | None
    server_version: str | None
    sync: str | None
    size: str | None
    seed: int | None
    config_path: Path | None

    # Only `run` has these.
    passes: int | None = None
    pairs: int | None = None
    max_frames: int | None = None
    shard: str | None = None
    skip_checks: bool = False

    @property
    def simulator(self) -> SimulatorType | None:
        """The value of `--sim`, or None for `auto`."""
        return None if self.simulator_name == "auto" else SimulatorType(self.simulator_name)


class CaptureRequest(NamedTuple):
    """The validated arguments of a capture on one pair of servers."""

    config: CaptureConfig
    opendrive_xml: str | None  # None if the servers have the town
    create_servers: ServerPairFactory
    expected_simulator: SimulatorType | None = None  # of external servers
    started_simulator: SimulatorType | None = None  # None with external servers


class RayCaptureRequest(NamedTuple):
    """The validated arguments of a capture on a Ray cluster."""

    config: CaptureConfig
    opendrive_xml: str | None  # of `--map`; each job generates a random town by itself


def parse_capture_options(options: CaptureOptions) -> CaptureRequest:
    """Validate everything in `options` that can be validated before a server starts."""
    gpu_ids = _parse_gpu_ids(options.gpus)
    _validate_server_options(options)
    config = _load_config(options)
    if options.shard is not None:
        config = create_shard_config(config, *parse_shard(options.shard))
    if len(config.towns) > 1:
        raise click.UsageError("several towns need --shard or --ray; or capture each, and merge them")
    opendrive_xml = _load_custom_map(config.town, options)

    if options.servers:
        _validate_skip_checks(options, config.profile or options.simulator)
        servers = ExternalServers(parse_server_addresses(options.servers), options.wait_s)
        return CaptureRequest(config, opendrive_xml, lambda _event_log: servers, options.simulator)
    townsim = TownsimLauncher(config.scenery_seed, config.profile or SimulatorType.BUILTIN)
    launcher = select_launcher(options.simulator, options.carla_directory, gpu_ids, townsim)
    _validate_skip_checks(options, config.profile or launcher.simulator)
    create_servers = partial(ManagedServers, launcher, allow_network_exposure=options.allow_network_exposure)
    return CaptureRequest(config, opendrive_xml, create_servers, started_simulator=launcher.simulator)


def parse_ray_options(options: CaptureOptions) -> RayCaptureRequest:
    """Validate everything in `options` that can be validated before connecting to a cluster."""
    incompatible_options = {
        "--gpus": options.gpus,
        "--servers": options.servers,
        "--wait": options.wait_s,
        "--shard": options.shard,
    }
    for name, value in incompatible_options.items():
        if value is not None:
            raise click.UsageError(f"--ray cannot be combined with {name}")
    _validate_server_options(options)
    config = _load_config(options)
    _validate_skip_checks(options, config.profile or options.simulator)
    if options.map_path:
        return RayCaptureRequest(config, _load_custom_map(config.town, options))
    for town in config.towns:
        _load_custom_map(town, options)  # raises if it is invalid
    return RayCaptureRequest(config, opendrive_xml=None)


def _validate_server_options(options: CaptureOptions) -> None:
    for name, value in {"--carla": options.carla_directory, "--gpus": options.gpus}.items():
        if value and options.servers:
            raise click.UsageError(f"{name} cannot be combined with --servers")
        if value and options.simulator is SimulatorType.BUILTIN:
            raise click.UsageError(f"{name} cannot be combined with --sim builtin")
    if options.wait_s is not None and not options.servers:
        raise click.UsageError("--wait requires --servers")
    _validate_network_exposure(options)


def _validate_network_exposure(options: CaptureOptions) -> None:
    if not CAN_ISOLATE_LISTENERS and not options.allow_network_exposure:
        raise NetworkExposureError(
            "on this operating system, CARLA's Traffic Manager would listen on every interface", "capture on Linux"
        )
    may_start_carla = not options.servers and options.simulator is not SimulatorType.BUILTIN
    if CAN_ISOLATE_LISTENERS and options.allow_network_exposure and not may_start_carla:
        raise click.UsageError("--allow-network-exposure has no effect with --servers or --sim builtin")


def _validate_skip_checks(options: CaptureOptions, profile: SimulatorType | None) -> None:
    if options.skip_checks and profile is SimulatorType.BUILTIN:
        raise click.UsageError("--skip-checks has no effect with townsim's profile, for which no checks run")


def _parse_gpu_ids(text: str | None) -> list[str]:
    """Return the indices or UUIDs in `text`, the value of `--gpus`, which may be empty."""
    if not text:
        return []
    gpu_ids = [part.strip() for part in text.split(",")]
    if len(gpu_ids) > len(SERVER_NAMES) or not all(map(GPU_ID_PATTERN.fullmatch, gpu_ids)):
        raise click.UsageError(f"--gpus must be one or two indices or UUIDs, as in 0,1, got {text!r}")
    return gpu_ids


def _load_config(options: CaptureOptions) -> CaptureConfig:
    map_name = options.map_path.stem if options.map_path else None
    overrides: dict[str, object] = {
        "town": options.town or map_name,
        "size": options.size,
        "seed": options.seed,
        "sync": options.sync,
        "passes": options.passes,
        "pairs": options.pairs,
        "max_frames": options.max_frames,
        "server_version": options.server_version,
    }
    config = load_capture_config(options.config_path, overrides)
    # A map file is one town, even if its name has a comma.
    town_names = [config.town.replace(",", "-")] if options.map_path else config.towns
    unique_names = dict.fromkeys(normalize_town_name(name) for name in town_names)
    return msgspec.structs.replace(config, town=",".join(unique_names))


def _load_custom_map(town: str, options: CaptureOptions) -> str | None:
    """Return the OpenDRIVE XML to send to the servers, or None if they have `town`."""
    if options.map_path:
        opendrive_xml = read_map_file(options.map_path)
        read_opendrive(opendrive_xml, str(options.map_path))  # raises if it is invalid
        return opendrive_xml
    if ":" in town:  # random:SEED
        return town_opendrive(town)
    if options.simulator is SimulatorType.BUILTIN:
        town_opendrive(town)  # raises if townsim does not have it
    return None
