"""Why a pair is rejected, and why a sequence or a drive ends.

The values are stored in `sequences/ended` and are documented in docs/capture.md, so they must not change.
"""

from enum import StrEnum


class RejectionReason(StrEnum):
    """The check that a pair failed. A rejected pair also ends the open sequence."""

    MISSING_IMAGE = "missing image"
    WRONG_STAMP = "wrong stamp"
    STALE_IMAGE = "stale image"
    DRIFT = "drift"
    TRAFFIC_LIGHTS_DIFFER = "traffic lights differ"
    TRAFFIC_IN_STATIC_FRAME = "traffic in the static frame"
    WRONG_TAG_NUMBERING = "wrong tag numbering"
    EXPOSURE = "exposure"
    SCENERY_DIFFERS = "scenery differs"
    VEGETATION_DIFFERS = "vegetation differs"
    COLORS_DIFFER = "colours differ"
    SHORT_SEQUENCE = "sequence too short"  # the pair is valid, but one that follows closely is not


class TerminationReason(StrEnum):
    """An event other than a rejected pair that ends a sequence or a drive."""

    # The sequence ends, and the drive continues.
    SEQUENCE_FULL = "full"
    EGO_STATIONARY = "stood"
    WEATHER_CHANGE = "weather"

    # The drive ends as planned.
    END_OF_ROUTE = "end of route"
    FRAME_LIMIT = "frame limit"
    SCHEDULED_RESTART = "scheduled restart"
    INTERRUPTED = "interrupted"

    # The ego vehicle cannot continue.
    COLLISION = "hit"
    OFF_ROUTE = "left the route"
    BLOCKED = "blocked"
    SPAWN_FAILURE = "no room"

    # A server or its client crashed or timed out.
    WORKER_FAILURE = "fault"


type EndReason = RejectionReason | TerminationReason
