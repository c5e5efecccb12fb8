import pytest
import torch

from dynafill.common.errors import DynaFillError
from dynafill.nn import pretrained
from dynafill.tasks.inpainting.evaluation.i3d import build_i3d
from dynafill.tasks.inpainting.evaluation.perceptual_metrics import PerceptualMetrics, StreamKey

INPUT_STREAM = StreamKey("input", "")


@pytest.fixture(autouse=True)
def weights_directory(tmp_path, monkeypatch):
    """An empty DYNAFILL_WEIGHTS. The weights of FID and FVD have a local URL, where no file exists."""
    monkeypatch.setenv("DYNAFILL_WEIGHTS", str(tmp_path))
    for name in ("FID_INCEPTION", "FVD_I3D"):
        monkeypatch.setattr(
            pretrained, name, pretrained.PretrainedWeights(f"{name}.pt", (tmp_path / "absent").as_uri())
        )
    return tmp_path


def test_unavailable_fvd_weights_are_reported_as_missing():
    assert "DYNAFILL_WEIGHTS" in PerceptualMetrics({"fvd"}).compute_results().missing["fvd"]


def test_damaged_fvd_weights_raise_an_error(weights_directory):
    (weights_directory / "FVD_I3D.pt").write_text("not a weights file")
    with pytest.raises(DynaFillError, match="damaged"):
        PerceptualMetrics({"fvd"})


def test_fvd_clips_do_not_span_sequences(weights_directory, traffic_frame):
    network = build_i3d()
    for parameter in network.parameters():
        if parameter.ndim > 1:
            torch.nn.init.kaiming_normal_(parameter)
    torch.save(network.state_dict(), weights_directory / "FVD_I3D.pt")
    metrics = PerceptualMetrics({"fvd"})
    for sequence_length in (16, 15, 17):
        metrics.start_clip()
        for _ in range(sequence_length):
            metrics.add_frame(traffic_frame.target_rgb, {INPUT_STREAM: traffic_frame.rgb}, is_scored=False)
    results = metrics.compute_results()
    assert results.distances["fvd"][INPUT_STREAM] > 0
    assert "From 2 samples" in results.conventions["fvd"]


def test_unavailable_fid_is_replaced_under_another_name(traffic_frame):
    metrics = PerceptualMetrics({"fid"})
    for column_step in (1, -1):
        images = {INPUT_STREAM: traffic_frame.rgb[:, ::column_step]}
        metrics.add_frame(traffic_frame.target_rgb[:, ::column_step], images, is_scored=True)
    results = metrics.compute_results()
    if "fid_imagenet" in results.missing:
        pytest.skip(results.missing["fid_imagenet"])
    assert "FID_INCEPTION.pt" in results.missing["fid"]
    assert list(results.distances) == ["fid_imagenet"]
    assert list(results.conventions) == ["fid_imagenet"]
    assert results.distances["fid_imagenet"][INPUT_STREAM] > 1
