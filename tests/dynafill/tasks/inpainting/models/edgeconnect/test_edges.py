import numpy as np
import skimage.feature
import torch
from scipy.ndimage import binary_dilation

from dynafill.tasks.inpainting.models.edgeconnect.edges import convert_to_gray, detect_edges


def test_detect_edges_matches_scikit_image_within_one_pixel(frame):
    interior = np.s_[2:-2, 2:-2]
    actual = detect_edges(frame.rgb, torch.zeros_like(frame.mask))[0, 0].numpy()[interior] > 0
    expected = skimage.feature.canny(convert_to_gray(frame.rgb)[0, 0].numpy(), sigma=2)[interior]
    assert binary_dilation(actual)[expected].mean() > 0.95
    assert binary_dilation(expected)[actual].mean() > 0.95
