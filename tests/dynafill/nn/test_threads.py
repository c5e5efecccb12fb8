import re

import pytest
import torch

from dynafill.nn.threads import limit_threads_for_small_operations


def read_thread_counts():
    """Return the distinct thread counts of OpenMP and, if PyTorch has it, of MKL."""
    return {int(count) for count in re.findall(r"_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())}


@pytest.mark.parametrize(("thread_count", "expected_count"), [(8, 4), (2, 2)])
def test_limit_applies_to_every_library_and_is_removed(request, thread_count, expected_count):
    initial_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(initial_count))
    torch.set_num_threads(thread_count)
    with limit_threads_for_small_operations():
        assert read_thread_counts() == {expected_count}
    assert read_thread_counts() == {thread_count}
