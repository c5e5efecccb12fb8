import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.fixture(scope="module")
def tags(trained_run):
    return EventAccumulator(str(trained_run)).Reload().Tags()


def test_tensorboard_has_loss_and_validation_curves(tags):
    assert {"loss/total", "val/hole_psnr"} <= set(tags["scalars"])


def test_tensorboard_has_images(tags):
    assert tags["images"]
