"""The Fréchet distance between streams of images or clips, and the feature networks of FID and FVD.

torchmetrics and torchvision take seconds to import, so each function imports what it needs.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dynafill.nn import pretrained
from dynafill.nn.tensors import get_default_device
from dynafill.tasks.inpainting.evaluation.i3d import build_i3d

type FeatureExtractor = Callable[[Tensor], Tensor]  # a batch of one sample -> [1, D]

MAX_PENDING_SAMPLES = 64  # Adding feature vectors to a covariance one at a time is slow.
INCEPTION_INPUT_SIZE = (299, 299)
I3D_INPUT_SIZE = (224, 224)


class RunningGaussian:
    """The mean and covariance of feature vectors, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self._pending_features: list[Tensor] = []
        self._outer_product_sum = torch.zeros((), dtype=torch.float64)  # Σ xxᵀ, where x is 1 and then the features

    def add_features(self, features: Tensor) -> None:
        """Add one sample's `features` [1, D]."""
        self._pending_features.append(features.double().cpu())
        if len(self._pending_features) == MAX_PENDING_SAMPLES:
            self._flush_pending()

    def compute_statistics(self) -> tuple[Tensor, Tensor]:
        """Return the mean [D] and the unbiased covariance [D, D]."""
        if self._pending_features:
            self._flush_pending()
        sample_count = self._outer_product_sum[0, 0].item()
        mean = self._outer_product_sum[0, 1:] / sample_count
        covariance = (self._outer_product_sum[1:, 1:] - sample_count * mean.outer(mean)) / (sample_count - 1)
        return mean, covariance

    def _flush_pending(self) -> None:
        rows = F.pad(torch.cat(self._pending_features), (1, 0), value=1)
        self._outer_product_sum = self._outer_product_sum + rows.T @ rows
        self._pending_features.clear()


class FrechetDistance[Key: Hashable]:
    """The distances of several streams from one reference stream, in the features that `extract_features` gives.

    The class in torchmetrics would keep the reference's sums, and a second copy of both, for every stream.
    """

    def __init__(self, extract_features: FeatureExtractor) -> None:
        self.sample_count = 0
        self._extract_features = extract_features
        self._reference = RunningGaussian()
        self._streams: dict[Key, RunningGaussian] = defaultdict(RunningGaussian)

    def add_samples(self, reference: Tensor, samples: dict[Key, Tensor]) -> None:
        """Add one `reference` sample, and one of `samples` to each stream. They have no batch dimension."""
        self._reference.add_features(self._extract_features(reference[None]))
        for key, sample in samples.items():
            self._streams[key].add_features(self._extract_features(sample[None]))
        self.sample_count += 1

    def compute_distances(self) -> dict[Key, float]:
        """Return each stream's squared Fréchet distance from the reference. It needs at least two samples."""
        reference_mean, reference_covariance = self._reference.compute_statistics()
        distances: dict[Key, float] = {}
        for key, stream in self._streams.items():
            mean, covariance = stream.compute_statistics()
            mean_term = (reference_mean - mean).square().sum()
            trace_sum = reference_covariance.trace() + covariance.trace()
            product_root_trace = torch.linalg.eigvals(reference_covariance @ covariance).sqrt().real.sum()
            distance = float(mean_term + trace_sum - 2 * product_root_trace)
            distances[key] = max(0.0, distance)  # Rounding errors can make it negative.
        return distances


def load_fid_extractor() -> FeatureExtractor:
    """Load TensorFlow's Inception of 2015, for images [1, 3, H, W] in [0, 1]."""
    from torchmetrics.image.fid import NoTrainInceptionV3

    with pretrained.FID_INCEPTION.open_tensors() as (path, _):
        network = NoTrainInceptionV3("inception-v3-compat", ["2048"], str(path), antialias=False)
    network.to(get_default_device())

    def extract_features(rgb: Tensor) -> Tensor:
        return network((255 * rgb).round().byte())

    return extract_features


def load_imagenet_fid_extractor() -> FeatureExtractor:
    """Load torchvision's Inception v3, for images [1, 3, H, W] in [0, 1]."""
    from torchvision.models import inception_v3

    network = inception_v3(aux_logits=False, init_weights=False)
    network.fc = nn.Identity()
    pretrained.IMAGENET_INCEPTION.load_into(network)
    network.to(get_default_device(), memory_format=torch.channels_last)

    def extract_features(rgb: Tensor) -> Tensor:
        return network(F.interpolate(2 * rgb - 1, INCEPTION_INPUT_SIZE, mode="bilinear"))

    return extract_features


def load_fvd_extractor() -> FeatureExtractor:
    """Load the Kinetics I3D, for clips [1, T, 3, H, W] in [0, 1]."""
    network = build_i3d().to(get_default_device())
    pretrained.FVD_I3D.load_into(network)

    def extract_features(clips: Tensor) -> Tensor:
        frames = F.interpolate(2 * clips[0] - 1, I3D_INPUT_SIZE, mode="bilinear")  # [T, 3, 224, 224]
        return network(frames.transpose(0, 1)[None])

    return extract_features
