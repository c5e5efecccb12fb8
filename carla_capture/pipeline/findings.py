"""The result of one of `doctor`'s checks, and the remedy for each reason to reject a pair."""

from typing import NamedTuple

from carla_capture.reasons import RejectionReason

REMEDIES = {
    RejectionReason.MISSING_IMAGE: "the server drops images: give it a GPU of its own, or raise timeout_s",
    RejectionReason.WRONG_STAMP: "images carry another tick's stamps, as on 0.9.15: use 0.9.16",
    RejectionReason.STALE_IMAGE: "images carry another tick's pixels, as on 0.9.15: use 0.9.16",
    RejectionReason.DRIFT: "the second ego does not follow even a mirrored pose: raise max_drift_m and max_drift_deg",
    RejectionReason.TRAFFIC_LIGHTS_DIFFER: "another client may be changing the second server's lights",
    RejectionReason.TRAFFIC_IN_STATIC_FRAME: "hidden parked cars still show: use a town that has an _Opt map",
    RejectionReason.WRONG_TAG_NUMBERING: "the tags are not those of this release: correct --server-version",
    RejectionReason.EXPOSURE: "images are white or black: set shutter_speed",
    RejectionReason.SCENERY_DIFFERS: (
        "use one build for both servers (one --seed for townsim), or raise max_disagreement"
    ),
    RejectionReason.VEGETATION_DIFFERS: (
        "use a town that has an _Opt map, whose trees capture can remove, or raise max_disagreement if only leaves sway"
    ),
    RejectionReason.COLORS_DIFFER: (
        "run both servers on one operating system, at Epic quality and with the same engine settings"
    ),
}


class DiagnosticFinding(NamedTuple):
    """One line of `doctor`'s report."""

    topic: str
    observation: str
    remedy: str | None = None  # None if nothing needs fixing
