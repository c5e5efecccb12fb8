"""The names that `dynafill-eval` accepts and that metrics.json stores. This module imports no numerical library."""

from enum import StrEnum

INPUT_METHOD = "input"
TELEA_METHOD = "telea"
BASELINE_NAMES = (INPUT_METHOD, TELEA_METHOD)


class PerceptualMetric(StrEnum):
    """The metrics that need a pretrained network."""

    LPIPS = "lpips"
    FID = "fid"
    FVD = "fvd"
    FID_IMAGENET = "fid_imagenet"


STANDARD_PERCEPTUAL_METRICS = (PerceptualMetric.LPIPS, PerceptualMetric.FID, PerceptualMetric.FVD)
METRIC_GROUPS: dict[str, set[str]] = {  # by the value of --metrics
    "all": {metric.value for metric in STANDARD_PERCEPTUAL_METRICS},
    "none": set(),
    **{metric.value: {metric.value} for metric in PerceptualMetric},
}


class StudyName(StrEnum):
    """The values of --study."""

    NOISE = "noise"
    ODOMETRY = "odometry"
    MEMORY = "memory"
    ROWS = "rows"


STUDY_NAMES = tuple(study.value for study in StudyName)
