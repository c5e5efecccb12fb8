"""Determines the GPU of each CARLA server. CARLA renders with Vulkan, so it ignores CUDA_VISIBLE_DEVICES by itself."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from carla_capture.errors import CaptureError

logger = logging.getLogger(__name__)

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"
UNASSIGNED_VALUES = ("", "-1", "NoDevFiles")  # SLURM sets the last if its GPUs have no device files.
GPU_LINE_PATTERN = re.compile(r"^GPU (?P<index>\d+): .*\(UUID: (?P<uuid>GPU-[0-9a-f-]+)\)", re.MULTILINE)
NVIDIA_SMI_NO_DEVICES = 6  # its exit code when the driver works but there is no GPU

# A UUID, or an index as the launcher counts: among the host's GPUs for Docker, and Vulkan's devices otherwise.
type GpuId = str | int


def select_gpus(requested_ids: Sequence[str]) -> list[GpuId]:
    """Return the GPU of each of the two servers, or an empty list to leave the choice to the launcher.

    `requested_ids` are the indices or UUIDs of `--gpus`. If there are none, the first two GPUs of CUDA_VISIBLE_DEVICES
    are returned as UUIDs, because a scheduler's indices are valid only inside its device cgroup.
    """
    visible_devices = os.environ.get(VISIBLE_DEVICES_VARIABLE, "").strip()
    gpus: list[GpuId]
    if requested_ids:
        gpus = [int(gpu_id) if gpu_id.isdigit() else _find_uuid(gpu_id, "--gpus") for gpu_id in requested_ids]
    elif visible_devices in UNASSIGNED_VALUES:
        return []
    else:
        uuids = [_find_uuid(gpu_id.strip(), VISIBLE_DEVICES_VARIABLE) for gpu_id in visible_devices.split(",")[:2]]
        logger.info("Using %s, from %s", " and ".join(uuids), VISIBLE_DEVICES_VARIABLE)
        gpus = list(uuids)
    return [gpus[0], gpus[-1]]


def list_nvidia_gpus() -> dict[str, str]:
    """Return the UUID of each GPU that this process may use, by its index in `nvidia-smi`."""
    program = shutil.which("nvidia-smi")
    if not program:
        return {}
    result = subprocess.run([program, "-L"], capture_output=True, text=True, errors="replace")
    if result.returncode not in (0, NVIDIA_SMI_NO_DEVICES):  # a broken driver must not silently select townsim
        first_line = (result.stdout + result.stderr).strip().partition("\n")[0]
        raise CaptureError(
            f"nvidia-smi failed with {first_line!r}: repair the NVIDIA driver for CARLA, or use --sim builtin"
        )
    return {match["index"]: match["uuid"] for match in GPU_LINE_PATTERN.finditer(result.stdout)}


def _find_uuid(gpu_id: str, source_name: str) -> str:
    """Return the UUID of the GPU whose index or UUID prefix is `gpu_id`, which was given in `source_name`."""
    uuids_by_index = list_nvidia_gpus()
    uuids = [uuid for index, uuid in uuids_by_index.items() if gpu_id == index or uuid.startswith(gpu_id)]
    if len(uuids) != 1:
        raise CaptureError(
            f"each entry of {source_name} must identify one of the {len(uuids_by_index)} GPUs of `nvidia-smi -L`, "
            f"got {gpu_id!r}"
        )
    return uuids[0]
