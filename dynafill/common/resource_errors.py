"""Recognizes the exceptions with which the libraries report exhausted memory or file descriptors."""

import errno
import re

from dynafill.common.errors import DynaFillError

# PyTorch, CUDA's libraries, OpenCV, Faiss and HDF5 have no common exception class, so only the text identifies these.
GPU_MEMORY_PATTERN = re.compile(
    r"(CUDA|HIP|MPS backend)( error:)? out of memory|CU(BLAS|DNN|SOLVER|FFT)_\w*ALLOC\w*_FAILED"
)
MEMORY_PATTERN = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|\(-4:Insufficient memory\)"
    r"|Cannot allocate memory|memory allocation failed|failed to map segment from shared object"
)
FILE_DESCRIPTOR_PATTERN = re.compile(r"Too many open files|received 0 items of ancdata")
THREAD_PATTERN = re.compile(r"can't start new thread")

GPU_MEMORY_MESSAGE = "out of GPU memory: free the GPU, use smaller frames or batches, or set CUDA_VISIBLE_DEVICES=''"
MEMORY_MESSAGE = "out of memory: free some, raise the job's memory limit, or use smaller frames or batches"
FILE_DESCRIPTOR_MESSAGE = "out of file descriptors: raise their limit with `ulimit -n`"
THREAD_MESSAGE = "out of memory or threads: a thread cannot start within the limits of `ulimit -v` and `ulimit -u`"


def describe_resource_error(error: BaseException) -> str | None:
    """Return a message if `error`, or an exception that led to it, reports an exhausted resource, or else None.

    A reader may have reported such an exception as a damaged file, so this also follows suppressed contexts.
    """
    visited_errors: list[BaseException] = []
    current_error: BaseException | None = error
    while current_error is not None and current_error not in visited_errors:
        message = _describe_single_error(current_error)
        if message is not None:
            return message
        visited_errors.append(current_error)
        current_error = current_error.__cause__ or current_error.__context__
    return None


def _describe_single_error(error: BaseException) -> str | None:
    if isinstance(error, DynaFillError):
        return None  # Its text may quote another process, such as a server, which a general message would not name.
    error_number = error.errno if isinstance(error, OSError) else None
    text = str(error)
    if GPU_MEMORY_PATTERN.search(text):
        return GPU_MEMORY_MESSAGE
    if isinstance(error, MemoryError) or error_number == errno.ENOMEM or MEMORY_PATTERN.search(text):
        return MEMORY_MESSAGE
    if error_number in (errno.EMFILE, errno.ENFILE) or FILE_DESCRIPTOR_PATTERN.search(text):
        return FILE_DESCRIPTOR_MESSAGE
    if THREAD_PATTERN.search(text):
        return THREAD_MESSAGE
    return None
