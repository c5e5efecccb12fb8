"""Describes a recording in a few lines."""

from collections import Counter

import numpy as np

from carla_capture.recording_tools.label_reading import read_validated_labels
from dynafill.common.formatting import format_count, format_coverage
from dynafill.common.progress import create_transient_progress_bar
from dynafill.recording import Recording
from dynafill.recording.labels import CLASSES, MIN_MASK_PIXELS, PEDESTRIAN, VEHICLE
from dynafill.recording.poses import compute_pose_difference
from dynafill.recording.schema import FRAME_INTERVAL_S, REQUIRED_IMAGE_TYPES, UNKNOWN


def summarize_recording(recording: Recording) -> dict[str, str]:
    """Return the lines of `carla-capture info` for `recording`, by label."""
    class_pixel_counts = _count_class_pixels(recording)
    size_mb = recording.path.stat().st_size / 1e6
    summary = {"file": f"{recording.path}, {size_mb:.1f} MB, format {recording.file.attrs['format_version']}"}
    source_names = [source["file"] for source in recording.settings.get("merged_from", ())]
    if source_names:
        summary["merged"] = f"from {', '.join(source_names)}"
    summary |= {
        "simulator": describe_simulator(recording),
        "pairs": _describe_pairs(recording),
        "sensors": describe_sensors(recording),
        "coverage": _describe_coverage(recording),
        "traffic": _describe_traffic(class_pixel_counts),
        "classes": _describe_classes(class_pixel_counts),
        "weather": _describe_weathers(recording),
        "endings": _describe_end_reasons(recording),
        "pose gap": _describe_drift(recording),
    }
    has_vegetation = recording.column("has_vegetation")
    if not all(has_vegetation):
        sequences = format_count(len(has_vegetation), "sequence")
        summary["vegetation"] = f"removed from both worlds in {has_vegetation.count(False)} of {sequences}"
    return summary


def describe_simulator(recording: Recording) -> str:
    """Return the name and the version of the simulator that produced `recording`."""
    return f"{recording.simulator} {recording.simulator_version}".strip()


def describe_sensors(recording: Recording) -> str:
    """Return the names of the sensors whose data `recording` has."""
    return ", ".join([*REQUIRED_IMAGE_TYPES, *recording.sensors])


def _count_class_pixels(recording: Recording) -> np.ndarray:
    """Return the pixel count of each class in each dynamic frame, [frame count, class count]."""
    counts = []
    for frame_index in create_transient_progress_bar(range(len(recording)), "Reading labels"):
        classes = read_validated_labels(recording, "dynamic", frame_index)
        counts.append(np.bincount(classes.ravel(), minlength=len(CLASSES)))
    return np.array(counts)


def _describe_pairs(recording: Recording) -> str:
    height, width = recording.size
    sequences = format_count(len(recording.sequences), "sequence")
    duration_min = len(recording) * FRAME_INTERVAL_S / 60
    return f"{len(recording)} of {width}×{height} in {sequences}, {duration_min:.1f} min of driving"


def _describe_coverage(recording: Recording) -> str:
    # Coverage is cumulative, so the last sequence of a pass has the pass's total.
    coverage_by_pass = {(info.town, info.pass_index): info.coverage for info in recording.sequence_infos}
    descriptions = []
    for (town, pass_index), coverage in coverage_by_pass.items():
        if np.isnan(coverage):
            descriptions.append(f"{UNKNOWN} without a map")
        else:
            descriptions.append(f"{town} pass {pass_index + 1}: {format_coverage(coverage, decimal_count=1)}")
    return ", ".join(dict.fromkeys(descriptions))


def _describe_traffic(class_pixel_counts: np.ndarray) -> str:
    masked_counts = class_pixel_counts[:, [PEDESTRIAN, VEHICLE]].sum(axis=1)
    frame_fraction = np.mean(masked_counts >= MIN_MASK_PIXELS)
    pixel_fraction = masked_counts.sum() / class_pixel_counts.sum()
    return f"in {frame_fraction:.1%} of frames, on {pixel_fraction:.1%} of pixels"


def _describe_classes(class_pixel_counts: np.ndarray) -> str:
    fractions = class_pixel_counts.sum(axis=0) / class_pixel_counts.sum()
    return ", ".join(f"{name} {fraction:.2%}" for name, fraction in zip(CLASSES, fractions))


def _describe_weathers(recording: Recording) -> str:
    frame_counts: Counter[str] = Counter()
    for weather, frame_indices in zip(recording.column("weather"), recording.sequences):
        frame_counts[weather] += len(frame_indices)
    return ", ".join(f"{weather} {count}" for weather, count in frame_counts.items())


def _describe_end_reasons(recording: Recording) -> str:
    sequence_counts = Counter(recording.column("ended"))
    return ", ".join(f"{reason} {count}" for reason, count in sequence_counts.most_common())


def _describe_drift(recording: Recording) -> str:
    differences = list(map(compute_pose_difference, recording["dynamic/pose"][:], recording["static/pose"][:]))
    max_distance_m, max_angle_deg = np.max(differences, axis=0)
    return f"at most {max_distance_m:.5f} m and {max_angle_deg:.5f}°"
