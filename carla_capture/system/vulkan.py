"""Lists Vulkan's devices in the order that Unreal Engine's `-graphicsadapter` indexes.

It calls the loader that CARLA itself needs, because compute nodes seldom have `vulkaninfo`.
"""

import ctypes
import subprocess
import sys
import uuid

from carla_capture.errors import CaptureError
from carla_capture.system.subprocesses import get_last_line

LOADER_NAME = "libvulkan.so.1"
API_VERSION_1_1 = 1 << 22 | 1 << 12  # the first with device UUIDs
PROPERTIES_BYTES = 824  # of VkPhysicalDeviceProperties

# Values of VkStructureType.
APPLICATION_INFO = 0
INSTANCE_CREATE_INFO = 1
PHYSICAL_DEVICE_PROPERTIES_2 = 1_000_059_001
PHYSICAL_DEVICE_ID_PROPERTIES = 1_000_071_004
HEADER_FIELDS = (("sType", ctypes.c_int32), ("pNext", ctypes.c_void_p))


class VkApplicationInfo(ctypes.Structure):
    """Requests an API version."""

    _fields_ = (
        *HEADER_FIELDS,
        ("pApplicationName", ctypes.c_char_p),
        ("applicationVersion", ctypes.c_uint32),
        ("pEngineName", ctypes.c_char_p),
        ("engineVersion", ctypes.c_uint32),
        ("apiVersion", ctypes.c_uint32),
    )


class VkInstanceCreateInfo(ctypes.Structure):
    """The argument of `vkCreateInstance`."""

    _fields_ = (
        *HEADER_FIELDS,
        ("flags", ctypes.c_uint32),
        ("pApplicationInfo", ctypes.c_void_p),
        ("enabledLayerCount", ctypes.c_uint32),
        ("ppEnabledLayerNames", ctypes.c_void_p),
        ("enabledExtensionCount", ctypes.c_uint32),
        ("ppEnabledExtensionNames", ctypes.c_void_p),
    )


class VkPhysicalDeviceProperties2(ctypes.Structure):
    """The result of `vkGetPhysicalDeviceProperties2`, which also fills the structure at `pNext`."""

    _fields_ = (*HEADER_FIELDS, ("properties", ctypes.c_uint8 * PROPERTIES_BYTES))


class VkPhysicalDeviceIDProperties(ctypes.Structure):
    """The identifiers of a device."""

    _fields_ = (
        *HEADER_FIELDS,
        ("deviceUUID", ctypes.c_uint8 * 16),
        ("driverUUID", ctypes.c_uint8 * 16),
        ("deviceLUID", ctypes.c_uint8 * 8),
        ("deviceNodeMask", ctypes.c_uint32),
        ("deviceLUIDValid", ctypes.c_uint32),
    )


def list_vulkan_uuids() -> list[str]:
    """Return the UUID of each Vulkan device, in `nvidia-smi`'s notation. A child process loads the drivers."""
    result = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True)
    if result.returncode != 0:
        raise CaptureError(
            f"cannot list Vulkan's devices ({get_last_line(result.stderr)}): "
            "install the Vulkan loader and the NVIDIA driver's graphics libraries"
        )
    return [line for line in result.stdout.decode().splitlines() if line.startswith("GPU-")]


def _print_device_uuids() -> None:
    loader = ctypes.CDLL(LOADER_NAME)
    application = VkApplicationInfo(sType=APPLICATION_INFO, apiVersion=API_VERSION_1_1)
    create_info = VkInstanceCreateInfo(sType=INSTANCE_CREATE_INFO, pApplicationInfo=ctypes.addressof(application))
    instance = ctypes.c_void_p()
    _check_result(loader.vkCreateInstance(ctypes.byref(create_info), None, ctypes.byref(instance)))

    device_count = ctypes.c_uint32()
    _check_result(loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(device_count), None))
    devices = (ctypes.c_void_p * device_count.value)()
    _check_result(loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(device_count), devices))
    for device in devices[: device_count.value]:
        identifiers = VkPhysicalDeviceIDProperties(sType=PHYSICAL_DEVICE_ID_PROPERTIES)
        properties = VkPhysicalDeviceProperties2(PHYSICAL_DEVICE_PROPERTIES_2, ctypes.addressof(identifiers))
        loader.vkGetPhysicalDeviceProperties2(ctypes.c_void_p(device), ctypes.byref(properties))
        sys.stdout.write(f"GPU-{uuid.UUID(bytes=bytes(identifiers.deviceUUID))}\n")
    loader.vkDestroyInstance(instance, None)


def _check_result(result: int) -> None:
    if result != 0:
        raise OSError(f"expected VK_SUCCESS, got VkResult {result}")


if __name__ == "__main__":
    _print_device_uuids()
