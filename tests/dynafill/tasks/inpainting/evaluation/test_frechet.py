import numpy as np
import pytest
import scipy.linalg
import torch

from dynafill.tasks.inpainting.evaluation.frechet import FrechetDistance


def test_streamed_frechet_distance_matches_the_closed_form():
    mixing_matrices = np.random.default_rng(1).normal(size=(2, 5, 5))
    real, fake = np.random.default_rng(0).normal(size=(2, 150, 5)) @ mixing_matrices
    distance = FrechetDistance(lambda features: features)
    with torch.inference_mode():  # As in an evaluation, the distances are computed outside this mode.
        for real_sample, fake_sample in zip(torch.tensor(real), torch.tensor(fake)):
            distance.add_samples(real_sample, {"fake": fake_sample, "real": real_sample})

    real_covariance = np.cov(real.T)
    fake_covariance = np.cov(fake.T)
    product_root = scipy.linalg.sqrtm(real_covariance @ fake_covariance).real
    expected = np.square(real.mean(0) - fake.mean(0)).sum()
    expected += np.trace(real_covariance + fake_covariance - 2 * product_root)
    assert distance.compute_distances() == pytest.approx({"fake": expected, "real": 0}, abs=1e-6)
