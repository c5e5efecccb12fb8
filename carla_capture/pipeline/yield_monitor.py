"""Tracks the fraction of recent pairs that were stored, and why the others were dropped."""

from collections import Counter, deque
from itertools import islice

from carla_capture.pipeline.findings import REMEDIES
from carla_capture.reasons import RejectionReason

YIELD_WINDOW_PAIRS = 2000  # a quarter of a pass of Town01, so that one bad street does not stop a capture
MIN_YIELD = 1 / 3
VEGETATION_WINDOW_PAIRS = 400
MAX_VEGETATION_REJECTIONS = 100  # in that window; passing one tree that sways too far causes fewer


class YieldMonitor:
    """A sliding window over the outcomes of pairs.

    Set `is_paused` while a drive retries locations that have already failed, since their yield is expected to be low.
    """

    def __init__(self) -> None:
        self._outcomes: deque[RejectionReason | None] = deque(maxlen=YIELD_WINDOW_PAIRS)  # the newest first
        self.is_paused = False

    @property
    def is_yield_low(self) -> bool:
        """Whether the window is full, and less than `MIN_YIELD` of its pairs were stored."""
        is_full = len(self._outcomes) == YIELD_WINDOW_PAIRS
        return is_full and self._outcomes.count(None) < MIN_YIELD * YIELD_WINDOW_PAIRS

    @property
    def is_vegetation_unstable(self) -> bool:
        """Whether so many recent pairs differ only in vegetation that it should be removed from both worlds."""
        recent_outcomes = list(islice(self._outcomes, VEGETATION_WINDOW_PAIRS))
        return recent_outcomes.count(RejectionReason.VEGETATION_DIFFERS) >= MAX_VEGETATION_REJECTIONS

    def record_pairs(self, rejection_reason: RejectionReason | None, pair_count: int = 1) -> None:
        """Count `pair_count` pairs that were dropped for `rejection_reason`, or stored if it is None."""
        if not self.is_paused:
            self._outcomes.extendleft([rejection_reason] * pair_count)

    def clear_window(self) -> None:
        """Forget all outcomes, because their cause has been removed."""
        self._outcomes.clear()

    def describe_low_yield(self) -> str:
        """Return the yield, the most common reason for dropping a pair, and its remedy."""
        reason, rejection_count = Counter(filter(None, self._outcomes)).most_common(1)[0]
        return (
            f"only {self._outcomes.count(None)} of the last {len(self._outcomes)} pairs were stored, "
            f"and {rejection_count} were dropped for `{reason}`: {REMEDIES[reason]}"
        )
