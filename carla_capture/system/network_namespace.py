"""Creates network namespaces whose only interface is loopback."""

import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

SIOCSIFFLAGS = 0x8914  # the ioctl that sets an interface's flags
IFF_UP = 1
IFREQ_FORMAT = "16sH22x"  # `struct ifreq`: the interface's name, its flags, and padding


def enter_loopback_namespace() -> bool:
    """Move this process, and so its future children, into a network namespace whose only interface is loopback.

    Return False if the system does not allow it. The process must have a single thread.
    """
    if not _can_create_namespaces():
        return False
    _unshare_user()
    unshare_thread_network()
    return True


def acquire_namespace_capabilities() -> None:
    """Permit `unshare_thread_network` in this process, if the system allows it and the process has a single thread."""
    if _can_create_namespaces():
        with suppress(OSError):
            _unshare_user()


def unshare_thread_network() -> None:
    """Move the calling thread, and those that it starts later, into a new namespace. Open sockets stay connected."""
    import fcntl  # Windows does not have it

    os.unshare(os.CLONE_NEWNET)
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack(IFREQ_FORMAT, b"lo", IFF_UP))


def _can_create_namespaces() -> bool:
    if sys.platform != "linux":
        return False
    # Some systems grant a namespace and then deny its configuration, which cannot be undone. So a child tries first.
    child_pid = os.fork()
    if child_pid == 0:
        try:
            _unshare_user()
            unshare_thread_network()
            os._exit(0)
        finally:
            os._exit(1)
    _, wait_status = os.waitpid(child_pid, 0)
    return wait_status == 0


def _unshare_user() -> None:
    """Enter a user namespace, in which an unprivileged process may create network namespaces."""
    user_id = os.geteuid()
    group_id = os.getegid()
    if user_id == 0:
        return
    os.unshare(os.CLONE_NEWUSER)
    # Map both ids to themselves, so that files keep their owner.
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user_id} {user_id} 1")
    Path("/proc/self/gid_map").write_text(f"{group_id} {group_id} 1")
