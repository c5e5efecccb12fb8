import numpy as np

from dynafill.datasets.paired_frames import Clip, PairedDataset, sample_clips_evenly, split_clips


def test_downsampling_keeps_the_field_of_view(paired_dataset):
    downsampled = PairedDataset(paired_dataset.recording, 64)
    assert np.allclose(downsampled.intrinsics, [[32, 0, 31.5], [0, 32, 31.5], [0, 0, 1]])
    assert downsampled[9].rgb.shape == (64, 64, 3)


def test_downsampling_creates_no_new_depth_values(paired_dataset):
    downsampled = PairedDataset(paired_dataset.recording, 64)
    assert np.isin(downsampled[9].depth_m, paired_dataset[9].depth_m).all()


def test_narrow_recording_is_not_upsampled(paired_dataset):
    assert PairedDataset(paired_dataset.recording, 256).size == (128, 128)


def test_split_clips_never_joins_two_clips():
    clips = split_clips([Clip(None, range(5)), Clip(None, range(5, 7))], max_length=3)
    assert [clip.frame_indices for clip in clips] == [range(3), range(3, 5), range(5, 7)]


def test_sampled_clips_are_evenly_spaced():
    clips = sample_clips_evenly([Clip(None, range(320))], frame_count=64)
    assert [clip.frame_indices for clip in clips] == [range(64, 96), range(224, 256)]


def test_sampling_fewer_frames_than_a_short_clip_truncates_it():
    assert sample_clips_evenly([Clip(None, range(320))], frame_count=3) == [Clip(None, range(160, 163))]
