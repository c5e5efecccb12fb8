"""Selects the paired frames that an evaluation scores."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dynafill.common.errors import DynaFillError
from dynafill.common.progress import create_progress_bar
from dynafill.datasets.paired_frames import Clip, PairedDataset, PairedFrame, sample_clips_evenly
from dynafill.evaluation.provenance import ScoredFrames, build_protocol
from dynafill.recording import Recording
from dynafill.runs.run_directory import RunManifest, read_manifest


class EvaluationSet:
    """The clips to score: all of `recording_path` or, if that is None, the validation data of the first run.

    `run_directories` holds the runs by method name. Frames are downsampled to `max_width` pixels, by default as in
    training. With `max_frame_count`, about that many frames are taken, in clips spread over the data.
    """

    def __init__(
        self,
        run_directories: Mapping[str, Path],
        recording_path: Path | None,
        max_width: int | None,
        max_frame_count: int | None,
    ) -> None:
        self._run_directories = run_directories
        manifests = [read_manifest(directory) for directory in run_directories.values()]
        clips_by_recording = _open_recordings(manifests, recording_path)
        if max_width is None:
            max_width = _get_training_width(manifests, next(iter(clips_by_recording)))

        self.datasets: list[PairedDataset] = []
        self.clips: list[Clip] = []
        for recording, frame_ranges in clips_by_recording.items():
            dataset = PairedDataset(recording, max_width)
            self.datasets.append(dataset)
            self.clips += [Clip(dataset, frame_indices) for frame_indices in frame_ranges]
        if max_frame_count:
            self.clips = sample_clips_evenly(self.clips, max_frame_count)

        cameras = {(dataset.size, dataset.intrinsics.tobytes()) for dataset in self.datasets}
        if len(cameras) > 1:
            raise DynaFillError("the run was validated on recordings with different cameras: choose one with --h5")
        self.intrinsics = self.datasets[0].intrinsics  # [3, 3]
        self.size = self.datasets[0].size  # (height, width)

    @property
    def frame_count(self) -> int:
        """The number of frames in `clips`."""
        return sum(len(clip.frame_indices) for clip in self.clips)

    def iterate_frames(self) -> Iterator[tuple[Clip, PairedFrame, str]]:
        """Yield each frame between its clip and the name of its weather, and show a progress bar."""
        with create_progress_bar(total=self.frame_count) as progress_bar:
            for clip in self.clips:
                recording = clip.dataset.recording
                sequence_index = recording["sequence"][clip.frame_indices.start]
                weather = recording.column("weather")[sequence_index]
                for frame_index in clip.frame_indices:
                    yield clip, clip.dataset[frame_index], weather
                    progress_bar.update()

    def build_protocol(self) -> dict[str, Any]:
        """Return the `protocol` of metrics.json for the runs on these frames."""
        scored_frames: ScoredFrames = {dataset.recording: set() for dataset in self.datasets}
        for clip in self.clips:
            scored_frames[clip.dataset.recording].update(clip.frame_indices)
        return build_protocol(self._run_directories, scored_frames, self.size)


def _open_recordings(manifests: Sequence[RunManifest], recording_path: Path | None) -> dict[Recording, list[range]]:
    """Return the frame indices of the clips to score, by recording."""
    if recording_path:
        recording = Recording(recording_path)
        clips_by_recording = {recording: recording.sequences}
    else:
        clips_by_recording = {selection.open_recording(): selection.clips for selection in manifests[0].validation}
    for recording in clips_by_recording:
        if recording.is_unpaired:
            raise DynaFillError(
                f"{recording.path} holds a model's results instead of ground truth: give real pairs as --h5"
            )
    return clips_by_recording


def _get_training_width(manifests: Sequence[RunManifest], recording: Recording) -> int | None:
    """Return the `size` setting of the runs, which must all downsample `recording` to the same size."""
    max_widths = [manifest.config.size for manifest in manifests]
    frame_sizes = {PairedDataset(recording, max_width).size for max_width in set(max_widths)}
    if len(frame_sizes) > 1:
        raise DynaFillError("the runs were trained at different sizes: choose one with --size")
    return max_widths[0] if max_widths else None
