from dynafill.evaluation.frame_selection import EvaluationSet
from dynafill.runs.run_directory import read_manifest


def test_default_frames_are_the_validation_data_of_the_first_run(trained_run):
    (selection,) = read_manifest(trained_run).validation
    evaluation_set = EvaluationSet({"model": trained_run}, None, None, None)
    assert [clip.frame_indices for clip in evaluation_set.clips] == selection.clips


def test_recording_is_scored_in_full(drive_path, paired_dataset):
    assert EvaluationSet({}, drive_path, None, None).frame_count == len(paired_dataset)


def test_protocol_describes_the_frames_that_are_yielded(drive_path):
    evaluation_set = EvaluationSet({}, drive_path, max_width=64, max_frame_count=9)
    frames = [paired_frame for _, paired_frame, _ in evaluation_set.iterate_frames()]
    protocol = evaluation_set.build_protocol()
    assert protocol["frames"] == len(frames)
    assert protocol["size"] == list(frames[0].mask.shape) == [64, 64]
