"""Limits PyTorch's CPU threads for work that consists of many small operations."""

import ctypes
from collections.abc import Generator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import ThreadpoolController

# Each operation waits for its slowest thread. With 16 threads on 16 shared cores, a frame takes 6 to 16 times as long.
MAX_SMALL_OPERATION_THREAD_COUNT = 4

_OPENMP_THREAD_POOLS = ThreadpoolController().select(user_api="openmp")
# PyTorch links MKL statically, where threadpoolctl does not find it. The function returns the previous count.
_set_mkl_thread_count = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)


@contextmanager
def limit_threads_for_small_operations() -> Generator[None]:
    """Cap the calling thread's OpenMP and MKL threads at `MAX_SMALL_OPERATION_THREAD_COUNT`.

    `torch.set_num_threads` would also affect threads that start meanwhile, and would clear oneDNN's cache.
    """
    thread_count = min(torch.get_num_threads(), MAX_SMALL_OPERATION_THREAD_COUNT)
    with ExitStack() as stack:
        stack.enter_context(_OPENMP_THREAD_POOLS.limit(limits=thread_count))
        if _set_mkl_thread_count:
            previous_count = _set_mkl_thread_count(thread_count)
            stack.callback(_set_mkl_thread_count, previous_count)
        yield
