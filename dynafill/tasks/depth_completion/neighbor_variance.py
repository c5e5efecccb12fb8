"""NL-3A's Table 4: whether the neighbors that a head selects at an object's boundary lie on one surface."""

import numpy as np

from dynafill.nn.propagation.neighbors import RING_OFFSETS
from dynafill.nn.propagation.types import DepthEstimate
from dynafill.tasks.depth_completion.metrics import find_depth_boundaries

MIN_NEIGHBOR_COUNT = 2  # with ground truth; fewer have no variance


def compute_neighbor_variances(estimate: DepthEstimate | None, target_depth_m: np.ndarray) -> dict[str, float]:
    """Return the mean variance in m² of `target_depth_m` [H, W] over each boundary pixel's neighbors.

    "neighbor_variance" is of the learned neighbors of `estimate`, and "window_variance" of the 8 adjacent pixels.
    The result is empty if `estimate` has no learned neighbors, or if the frame has no boundary.
    """
    if estimate is None or estimate.neighbor_positions is None:
        return {}
    rows, columns = np.nonzero(find_depth_boundaries(target_depth_m) & (target_depth_m > 0))
    positions = estimate.neighbor_positions[0].cpu().numpy()  # [N, 2, H', W']
    if np.less(positions.shape[-2:], target_depth_m.shape).any():  # The network ran on a downsampled frame.
        return {}
    positions_by_key = {
        "neighbor_variance": positions[..., rows, columns],
        "window_variance": np.stack([columns, rows]) + np.array(RING_OFFSETS)[..., None],
    }
    variances = {key: _compute_variances(target_depth_m, value) for key, value in positions_by_key.items()}
    return {key: float(values.mean()) for key, values in variances.items() if len(values)}


def _compute_variances(depth_m: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the variance of the valid `depth_m` [H, W] at the N `positions` [N, 2, P] of each of up to P pixels."""
    height, width = depth_m.shape
    columns, rows = np.rint(positions).astype(int).transpose(1, 0, 2)
    depths_m = depth_m[rows.clip(0, height - 1), columns.clip(0, width - 1)]  # [N, P]
    depths_m = depths_m[:, (depths_m > 0).sum(0) >= MIN_NEIGHBOR_COUNT]
    return depths_m.var(0, where=depths_m > 0)
