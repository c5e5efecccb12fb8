"""Distributes the shards of a capture over a Ray cluster, and merges them. Each runs `carla-capture run --shard`."""

import logging
import re
import shutil
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import msgspec
import ray
from ray.exceptions import RayError

from carla_capture.config import CaptureConfig, SimulatorType, validate_keys_have_effect
from carla_capture.errors import CaptureError, JobKilledError
from carla_capture.planning.shards import MAX_SHARD_COUNT, create_shard_config
from carla_capture.recording_tools.merge import merge_recordings
from carla_capture.servers.gpus import VISIBLE_DEVICES_VARIABLE
from carla_capture.system.output_staging import lock_output, validate_output_is_free
from carla_capture.system.subprocesses import get_last_line, start_process_group
from dynafill.common.progress import create_progress_bar
from town_graphs.catalogue import town_opendrive

logger = logging.getLogger(__name__)

MAX_JOB_RETRIES = 5
DEFAULT_JOBS_PER_SLOT = 4
MAX_DEFAULT_JOBS_PER_PASS = 32  # since each job drives only a part of the pass
SIGNAL_EXIT_CODE_BASE = 128  # a command that has handled a signal exits with a greater code
CONFIG_FILE_NAME = "settings.yaml"
SHARD_FILE_PATTERN = re.compile(r"\d+of(?P<job_count>\d+)\.h5(\.parts)?")


class JobResources(NamedTuple):
    """What one job reserves."""

    core_count: int
    gpu_count: int


JOB_RESOURCES = {
    SimulatorType.CARLA: JobResources(core_count=6, gpu_count=1),  # two engines, the Traffic Manager and compression
    SimulatorType.BUILTIN: JobResources(core_count=2, gpu_count=0),
}


class ShardJob(NamedTuple):
    """Shard `number` of `total`, whose files are in `directory`. `options` are those of `carla-capture run`."""

    number: int
    total: int
    directory: Path
    options: list[str]

    @property
    def name(self) -> str:
        """The stem of its file names."""
        return f"{self.number}of{self.total}"

    @property
    def output_path(self) -> Path:
        """The path of its recording."""
        return self.directory / f"{self.name}.h5"


def run_capture_on_ray(
    config: CaptureConfig,
    output_path: Path,
    *,
    address: str,
    job_count: int | None,
    opendrive_xml: str | None,
    simulator: SimulatorType | None,
    carla_directory: Path | None,
    allow_network_exposure: bool,
    skip_checks: bool,
) -> None:
    """Capture `config` in `job_count` shards on the cluster at `address`, and merge them into `output_path`.

    `opendrive_xml` is the user's own map, if any. The jobs start CARLA from `carla_directory` if that is given, and
    otherwise `simulator`. A `job_count` or `simulator` of None is chosen to suit the cluster.
    `allow_network_exposure` and `skip_checks` are passed on to the jobs that they apply to.
    """
    validate_output_is_free(output_path)
    shard_directory = output_path.resolve().with_name(f"{output_path.name}.shards")
    with lock_output(shard_directory), _connect_to_cluster(address):
        node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        simulator = _select_simulator(simulator, carla_directory, node_resources)
        validate_keys_have_effect(config, simulator)
        job_resources = JOB_RESOURCES[simulator]
        slot_count = _count_job_slots(node_resources, job_resources)
        if simulator is SimulatorType.BUILTIN and not opendrive_xml:
            for town in config.towns:
                town_opendrive(town)  # raises if townsim does not have it
        job_count = _resolve_job_count(shard_directory, job_count) or _get_default_job_count(config, slot_count)
        create_shard_config(config, 1, job_count)  # raises if the work cannot be split that many ways

        options = _write_job_inputs(shard_directory, config, opendrive_xml) + ["--sim", simulator.value]
        if carla_directory:
            options += ["--carla", str(carla_directory.resolve())]
        if allow_network_exposure and simulator is SimulatorType.CARLA:
            options.append("--allow-network-exposure")
        if skip_checks and (config.profile or simulator) is SimulatorType.CARLA:
            options.append("--skip-checks")
        logger.info(
            "Capturing %s in %d jobs, %d at a time. Their logs are in %s",
            config.town,
            job_count,
            min(job_count, slot_count),
            shard_directory,
        )
        jobs = [ShardJob(number, job_count, shard_directory, options) for number in range(1, job_count + 1)]
        _run_jobs(jobs, job_resources)
        merge_recordings([job.output_path for job in jobs], output_path)
    shutil.rmtree(shard_directory)


def _connect_to_cluster(address: str) -> AbstractContextManager:
    try:
        return ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RayError) as error:
        raise CaptureError(f"cannot connect to a Ray cluster at {address}: {error}") from None
    except RuntimeError as error:  # Ray raises this if its or Python's version differs from the cluster's.
        ray_path = Path(sys.executable).with_name("ray")
        raise CaptureError(f"cannot use the Ray cluster at {address}; start it with {ray_path}: {error}") from None


def _select_simulator(
    requested: SimulatorType | None, carla_directory: Path | None, node_resources: list[dict[str, float]]
) -> SimulatorType:
    if carla_directory:
        return SimulatorType.CARLA
    if requested:
        return requested
    has_gpu = any(resources.get("GPU") for resources in node_resources)
    return SimulatorType.CARLA if has_gpu else SimulatorType.BUILTIN


def _count_job_slots(node_resources: list[dict[str, float]], job_resources: JobResources) -> int:
    """Return how many jobs can run concurrently."""
    core_count, gpu_count = job_resources
    slot_count = 0.0
    for resources in node_resources:
        node_slot_count = resources.get("CPU", 0) // core_count
        if gpu_count:
            node_slot_count = min(node_slot_count, resources.get("GPU", 0) // gpu_count)
        slot_count += node_slot_count
    if slot_count < 1:
        requirement = f"{core_count} cores and a GPU" if gpu_count else f"{core_count} cores"
        raise CaptureError(
            f"no node of the cluster has {requirement}, which a job needs: see --num-cpus and --num-gpus of `ray start`"
        )
    return int(slot_count)


def _resolve_job_count(shard_directory: Path, requested_count: int | None) -> int | None:
    """Return the job count of the unfinished capture in `shard_directory`, or else `requested_count`.

    A capture keeps its count when it resumes, although the cluster may have changed.
    """
    for path in shard_directory.glob("*"):
        match = SHARD_FILE_PATTERN.fullmatch(path.name)
        if not match:
            continue
        stored_count = int(match["job_count"])
        if requested_count not in (None, stored_count):
            raise CaptureError(f"{shard_directory} was started with --jobs {stored_count}, not {requested_count}")
        return stored_count
    return requested_count


def _get_default_job_count(config: CaptureConfig, slot_count: int) -> int:
    town_count = len(config.towns)
    upper_bounds = [DEFAULT_JOBS_PER_SLOT * slot_count, MAX_SHARD_COUNT]
    upper_bounds.append(config.pairs or MAX_DEFAULT_JOBS_PER_PASS * config.passes * town_count)
    if config.max_frames:
        upper_bounds.append(config.max_frames)
    return max(town_count, min(upper_bounds))


def _write_job_inputs(shard_directory: Path, config: CaptureConfig, opendrive_xml: str | None) -> list[str]:
    """Write `config` and `opendrive_xml` into `shard_directory`, and return the options that name those files."""
    shard_directory.mkdir(exist_ok=True)
    config_path = shard_directory / CONFIG_FILE_NAME
    config_path.write_bytes(msgspec.yaml.encode(config))
    options = ["--config", str(config_path)]
    if opendrive_xml:
        map_path = shard_directory / "map.xodr"
        map_path.write_text(opendrive_xml, "utf-8")
        options += ["--map", str(map_path), "--town", config.town]
    return options


def _run_jobs(jobs: list[ShardJob], job_resources: JobResources) -> None:
    """Run all `jobs`. One that fails does not stop the others, whose pairs the next attempt keeps."""
    task = ray.remote(_run_shard_job).options(
        num_cpus=job_resources.core_count,
        num_gpus=job_resources.gpu_count,
        max_retries=MAX_JOB_RETRIES,
        retry_exceptions=[JobKilledError],
    )
    jobs_by_future = {task.remote(job): job for job in jobs}
    pending_futures = list(jobs_by_future)
    failures = []
    for _ in create_progress_bar(range(len(jobs)), unit="jobs", smoothing=0, delay=0):
        (future,), pending_futures = ray.wait(pending_futures)
        try:
            error_message = ray.get(future)
        except RayError as error:
            error_message = get_last_line(str(error).encode())
        if error_message:
            failure = f"Job {jobs_by_future[future].name}: {error_message.removeprefix('Error: ')}"
            failures.append(failure)
            logger.info(failure)
    if failures:
        raise CaptureError(
            f"{len(failures)} of {len(jobs)} jobs failed, and the same command resumes them. {failures[0]}"
        )


def _run_shard_job(job: ShardJob) -> str | None:
    """Run `job` on a Ray worker, and return its error message if it fails. The capture never outlives that worker."""
    if not (job.directory / CONFIG_FILE_NAME).is_file():
        return f"{job.directory} is not on every node: put --out on a shared disk"
    # These ids are entries of the node's CUDA_VISIBLE_DEVICES. `--gpus` would take them for Docker's or Vulkan's.
    gpu_ids = ",".join(map(str, ray.get_gpu_ids()))
    command = ["env", f"{VISIBLE_DEVICES_VARIABLE}={gpu_ids}"] if gpu_ids else []
    command += [sys.executable, "-P", "-m", "carla_capture", "run", *job.options]
    command += ["--shard", f"{job.number}/{job.total}", "--out", str(job.output_path)]
    log_path = job.output_path.with_suffix(".log")
    with start_process_group(command, log_path) as process:
        exit_code = process.wait()

    if exit_code < 0 or exit_code > SIGNAL_EXIT_CODE_BASE:
        raise JobKilledError("it was killed")
    if exit_code == 0:
        return None
    return get_last_line(log_path.read_bytes()) or f"it exited with code {exit_code}"
