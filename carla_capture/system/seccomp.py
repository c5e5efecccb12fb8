"""Disables `bind` and `listen` for one thread with a seccomp filter, which needs no privileges."""

import ctypes
import os
import platform
import struct

PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38  # which an unprivileged thread must set before it installs a filter
SECCOMP_MODE_FILTER = 2
SECCOMP_RET_ERRNO = 0x0005_0000  # skips the system call, which returns the errno in the low 16 bits: here 0, success
SECCOMP_RET_ALLOW = 0x7FFF_0000
SYSCALL_NUMBER_OFFSET = 0  # in `struct seccomp_data`
BIND_AND_LISTEN_NUMBERS = {"x86_64": (49, 50), "aarch64": (200, 201)}

BPF_LOAD_WORD = 0x20
BPF_JUMP_IF_EQUAL = 0x15
BPF_RETURN = 0x06
INSTRUCTION = struct.Struct("HBBI")  # `struct sock_filter`: opcode, jump offsets if true and if false, operand
PROGRAM = struct.Struct("HP")  # `struct sock_fprog`: the number of instructions, and their address


def disable_bind_and_listen() -> None:
    """Make `bind` and `listen` succeed without effect in the calling thread, and in those that it starts later."""
    bind_number, listen_number = BIND_AND_LISTEN_NUMBERS[platform.machine()]
    instructions = [
        INSTRUCTION.pack(BPF_LOAD_WORD, 0, 0, SYSCALL_NUMBER_OFFSET),
        INSTRUCTION.pack(BPF_JUMP_IF_EQUAL, 2, 0, bind_number),
        INSTRUCTION.pack(BPF_JUMP_IF_EQUAL, 1, 0, listen_number),
        INSTRUCTION.pack(BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
        INSTRUCTION.pack(BPF_RETURN, 0, 0, SECCOMP_RET_ERRNO),
    ]
    bytecode = ctypes.create_string_buffer(b"".join(instructions))
    program = ctypes.create_string_buffer(PROGRAM.pack(len(instructions), ctypes.addressof(bytecode)))
    _call_prctl(PR_SET_NO_NEW_PRIVS, 1, 0)
    _call_prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _call_prctl(option: int, first_argument: int, second_argument: int) -> None:
    arguments = [ctypes.c_ulong(value) for value in (first_argument, second_argument, 0, 0)]
    if ctypes.CDLL(None, use_errno=True).prctl(option, *arguments) != 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
