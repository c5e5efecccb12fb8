import pytest
import torch
from torch.nn import functional as F

from dynafill.common.errors import DynaFillError
from dynafill.datasets.depth_dataset import DepthDataset
from dynafill.nn.propagation.types import DepthEstimate
from dynafill.recording.labels import CLASSES
from dynafill.tasks.depth_completion.data import UNKNOWN_CLASS
from dynafill.tasks.depth_completion.parts.losses import compute_semantic_loss
from tests.support.depth_completion import (
    build_perturbed_network,
    create_random_inputs,
    create_training_data,
    has_gradient,
    load_batch,
)


@pytest.fixture(scope="module")
def batch(depth_source):
    return load_batch(depth_source, model="semattnet", crops=[[128, 128]], crop_placement="edges")


def test_depth_depends_on_the_supervised_classes_and_the_attention():
    network = build_perturbed_network("semattnet", head="none")
    estimate = network(create_random_inputs())
    (gradient,) = torch.autograd.grad(estimate.depth.sum(), estimate.class_logits, retain_graph=True)
    assert gradient.any()
    assert has_gradient(estimate.depth, network.parts["semantics"].fusion[0])


def test_classes_are_aligned_with_the_depth(batch):
    is_sky = batch.classes == CLASSES.index("unlabelled")
    assert is_sky.any()
    assert not batch.target_depth_m[is_sky].any()


def test_loss_counts_only_wrong_known_classes(batch):
    class_logits = 20.0 * F.one_hot(batch.classes[:, 0].long(), len(CLASSES)).movedim(-1, 1)
    correct_estimate = DepthEstimate(None, None, class_logits=class_logits)
    wrong_estimate = DepthEstimate(None, None, class_logits=class_logits.roll(1, dims=1))
    unlabeled_batch = batch._replace(classes=torch.full_like(batch.classes, UNKNOWN_CLASS))
    assert compute_semantic_loss(correct_estimate, batch).max() < 1e-3
    assert compute_semantic_loss(wrong_estimate, batch).min() > 10
    assert not compute_semantic_loss(wrong_estimate, unlabeled_batch).any()


def test_training_without_class_labels_is_an_error(kitti_root):
    with pytest.raises(DynaFillError, match="add a recording to --data"):
        create_training_data(DepthDataset(kitti_root / "val"), range(2), model="semattnet")
