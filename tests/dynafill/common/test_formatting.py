"""Counts and ranges in messages."""

import pytest

from dynafill.common.formatting import format_count, format_coverage, format_ranges


@pytest.mark.parametrize(("count", "expected"), [(0, "0 pairs"), (1, "1 pair"), (2, "2 pairs")])
def test_noun_is_singular_only_for_one(count, expected):
    assert format_count(count, "pair") == expected


def test_consecutive_numbers_form_a_range():
    assert format_ranges([3, 7, 8, 9]) == "3, 7-9"


def test_numbers_beyond_the_range_limit_are_counted():
    assert format_ranges([1, 3, 5, 6, 8], max_range_count=2) == "1, 3 and 3 more"


@pytest.mark.parametrize(
    ("fraction", "decimal_count", "expected_text"),
    [(1.0, 1, "100.0%"), (0.9999, 1, "99.9%"), (0.996, 0, "99%"), (0.4567, 1, "45.7%")],
)
def test_format_coverage_reads_100_percent_only_if_complete(fraction, decimal_count, expected_text):
    assert format_coverage(fraction, decimal_count) == expected_text
