"""Projects LiDAR points into the camera that shares their sensor's pose."""

import numpy as np


def project_lidar_points(points: np.ndarray, K: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """Return the planar depth [H, W] in meters of the nearest of `points` in each pixel, or 0 where there is none.

    Args:
        points: [P, 4] float32 in CARLA's body axes: x forward, y right, z up, and intensity. Rows of zeros are ignored.
        K: [3, 3] in CARLA's convention, in which pixel i covers the coordinates from i to i + 1.
        image_shape: H and W.
    """
    height, width = image_shape
    forward_m, right_m, up_m, _ = points.compress(points[:, 0] > 0, axis=0).T  # [P] each
    columns = np.floor(K[0, 2] + K[0, 0] * right_m / forward_m)
    rows = np.floor(K[1, 2] - K[1, 1] * up_m / forward_m)
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    pixel_indices = (rows * width + columns)[is_inside].astype(int)

    depth_m = np.full(height * width, np.inf, np.float32)
    np.minimum.at(depth_m, pixel_indices, forward_m[is_inside])
    depth_m[np.isinf(depth_m)] = 0
    return depth_m.reshape(height, width)
