"""Formats numbers for messages."""

from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_coverage(fraction: float, decimal_count: int = 1) -> str:
    """Return `fraction` as a percentage with `decimal_count` decimals, which is 100% only for complete coverage."""
    if fraction < 1:
        fraction = min(fraction, 1 - 0.01 / 10**decimal_count)
    return f"{fraction:.{decimal_count}%}"


def format_ranges(numbers: Iterable[int], max_range_count: int = 8) -> str:
    """Return `numbers` as ranges, such as `3, 7-9`. Numbers after the first `max_range_count` ranges are counted."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])

    text = ", ".join(_format_run(run) for run in runs[:max_range_count])
    omitted_count = sum(len(run) for run in runs[max_range_count:])
    return f"{text} and {omitted_count} more" if omitted_count else text


def _format_run(run: list[int]) -> str:
    return str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}"
