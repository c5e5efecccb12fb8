"""Decides what follows a drive: new worlds, new servers, or giving up."""

from carla_capture.reasons import EndReason, RejectionReason, TerminationReason

# The drive ended as intended, so it is not reported as a restart.
PLANNED_REASONS = frozenset(
    {
        TerminationReason.END_OF_ROUTE,
        TerminationReason.FRAME_LIMIT,
        TerminationReason.SCHEDULED_RESTART,
        TerminationReason.INTERRUPTED,
    }
)
# The ego could not continue.
DRIVING_FAILURES = frozenset(
    {
        TerminationReason.COLLISION,
        TerminationReason.OFF_ROUTE,
        TerminationReason.BLOCKED,
        TerminationReason.SPAWN_FAILURE,
    }
)
# Checks that fail because of the map or of one load of it, so new servers would not help.
SCENERY_REJECTIONS = frozenset(
    {
        RejectionReason.TRAFFIC_IN_STATIC_FRAME,
        RejectionReason.SCENERY_DIFFERS,
        RejectionReason.VEGETATION_DIFFERS,
    }
)
# Checks that can fail at one location while the servers work.
LOCAL_REJECTIONS = SCENERY_REJECTIONS | {RejectionReason.EXPOSURE}

MAX_FAILED_DRIVES = 7
MAX_DRIFTS = 3  # without a collision, in one recording; then the static ego copies the pose instead of the controls


def needs_server_restart(reason: EndReason) -> bool:
    """Return whether the servers are restarted after a drive that ended for `reason`. The worlds always are."""
    if reason in PLANNED_REASONS or reason in DRIVING_FAILURES or reason in SCENERY_REJECTIONS:
        return False
    return reason is not RejectionReason.DRIFT


def is_location_dependent(reason: EndReason) -> bool:
    """Return whether a drive that stored nothing and ended for `reason` might succeed at another location."""
    return reason in PLANNED_REASONS or reason in DRIVING_FAILURES or reason in LOCAL_REJECTIONS


class RetryBudget:
    """Counts the consecutive drives that stored no pair, and decides when to give up."""

    def __init__(self) -> None:
        self.empty_drive_count = 0
        self._failed_drive_count = 0

    @property
    def is_exhausted(self) -> bool:
        """Whether the capture should give up."""
        return self._failed_drive_count >= MAX_FAILED_DRIVES

    def record_drive(self, reason: EndReason, new_pair_count: int, total_pair_count: int) -> None:
        """Count a drive that ended for `reason` and added `new_pair_count` to make `total_pair_count` pairs."""
        if new_pair_count > 0:
            self.empty_drive_count = 0
            self._failed_drive_count = 0
            return
        self.empty_drive_count += 1
        # The planner abandons a bad location by itself. But until a pair is stored, nothing shows that the setup works.
        if total_pair_count == 0 or not is_location_dependent(reason):
            self._failed_drive_count += 1
