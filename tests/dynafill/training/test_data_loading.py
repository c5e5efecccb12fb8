import pytest

from dynafill.common.errors import DynaFillError
from dynafill.training.data_loading import split_batch_rows

COARSE_BATCH_SIZE = 104  # the paper's
MAX_ROW_COUNT = 9


@pytest.fixture(params=[1, 3, 8])
def row_ranges_by_rank(request):
    process_count = request.param
    return [split_batch_rows(COARSE_BATCH_SIZE, MAX_ROW_COUNT, process_count, rank) for rank in range(process_count)]


def test_processes_cover_each_row_once(row_ranges_by_rank):
    rows = [row for row_ranges in row_ranges_by_rank for row_range in row_ranges for row in row_range]
    assert sorted(rows) == list(range(COARSE_BATCH_SIZE))


def test_processes_have_equally_many_micro_batches(row_ranges_by_rank):
    assert len({len(row_ranges) for row_ranges in row_ranges_by_rank}) == 1


def test_micro_batches_respect_the_row_limit(row_ranges_by_rank):
    assert max(len(row_range) for row_ranges in row_ranges_by_rank for row_range in row_ranges) <= MAX_ROW_COUNT


def test_batch_smaller_than_the_process_count_is_rejected():
    with pytest.raises(DynaFillError, match=r"number of processes \(3\), got 2"):
        split_batch_rows(2, MAX_ROW_COUNT, process_count=3, rank=0)
