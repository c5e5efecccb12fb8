from dynafill.runs.run_directory import read_manifest


def test_training_reports_the_iou(segmenter_run):
    assert "IoU" in (segmenter_run.parent / "stdout.txt").read_text()


def test_training_uses_both_recordings(segmenter_run):
    assert len(read_manifest(segmenter_run).training) == 2
