"""Maps pixels to 3D points and back, and solves for the camera pose between them. A pixel is (x, y)."""

import cv2
import numpy as np

MIN_INLIER_COUNT = 12  # Fewer correspondences do not determine a reliable pose.
MIN_PROJECTED_DEPTH_M = 1e-3
BEHIND_CAMERA_COORDINATE_PX = -1e4  # Far outside any image.
OCCLUSION_DEPTH_RATIO = 1.3  # Adjacent pixels whose depths differ by more than this ratio lie on different surfaces.


def transform_points(points: np.ndarray, target_from_source: np.ndarray) -> np.ndarray:
    """Apply the transform `target_from_source`, [4, 4] or [3, 4], to `points` [N, 3]."""
    return points @ target_from_source[:3, :3].T + target_from_source[:3, 3]


def unproject_pixels(pixels: np.ndarray, depths_m: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return the camera-frame points [N, 3] of `pixels` [N, 2] at planar `depths_m` [N], under `intrinsics` [3, 3]."""
    homogeneous_pixels = np.column_stack([pixels, np.ones(len(pixels))])
    rays = homogeneous_pixels @ np.linalg.inv(intrinsics).T
    return rays * depths_m[:, None]


def unproject_keypoints(pixels: np.ndarray, depth_map_m: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return the camera-frame points [N, 3] of the keypoints at `pixels` [N, 2], under `intrinsics` [3, 3].

    Depth is sampled from `depth_map_m` [H, W]. A keypoint on an occlusion boundary belongs to the nearer surface.
    """
    height, width = depth_map_m.shape
    rounded_pixels = np.rint(pixels).astype(int)
    columns = rounded_pixels[:, 0].clip(0, width - 1)
    rows = rounded_pixels[:, 1].clip(0, height - 1)

    infinite_if_missing_m = np.where(depth_map_m > 0, depth_map_m, np.inf)
    nearest_depths_m = cv2.erode(infinite_if_missing_m, np.ones((3, 3)))[rows, columns]
    center_depths_m = depth_map_m[rows, columns]
    is_on_boundary = center_depths_m / OCCLUSION_DEPTH_RATIO > nearest_depths_m
    depths_m = np.where(is_on_boundary, nearest_depths_m, center_depths_m)
    return unproject_pixels(pixels, depths_m, intrinsics)


def project_points(points: np.ndarray, camera_from_points: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return the pixels [N, 2] of `points` [N, 3], given `camera_from_points` [4, 4] and `intrinsics` [3, 3].

    A point behind the camera projects far outside the image.
    """
    homogeneous_pixels = transform_points(points, camera_from_points) @ intrinsics.T
    depths_m = homogeneous_pixels[:, 2:]
    pixels = homogeneous_pixels[:, :2] / depths_m.clip(MIN_PROJECTED_DEPTH_M)
    return np.where(depths_m > MIN_PROJECTED_DEPTH_M, pixels, BEHIND_CAMERA_COORDINATE_PX)


def solve_pnp(
    points: np.ndarray, pixels: np.ndarray, intrinsics: np.ndarray, max_error_px: float, iteration_count: int = 200
) -> np.ndarray | None:
    """Estimate camera_from_points [4, 4] by PnP with RANSAC, or return None if there are too few inliers.

    Args:
        points: [N, 3] points.
        pixels: [N, 2] observations of `points`.
        intrinsics: [3, 3].
        max_error_px: The largest reprojection error of an inlier.
        iteration_count: The maximum number of RANSAC iterations.
    """
    if len(points) < MIN_INLIER_COUNT:
        return None
    is_solved, rotation_vector, translation, inliers = cv2.solvePnPRansac(
        points,
        pixels,
        intrinsics,
        None,
        iterationsCount=iteration_count,
        reprojectionError=max_error_px,
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not is_solved:
        return None

    inlier_indices = inliers.ravel()
    rotation_vector, translation = cv2.solvePnPRefineLM(
        points[inlier_indices], pixels[inlier_indices], intrinsics, None, rotation_vector, translation
    )
    rotation, _ = cv2.Rodrigues(rotation_vector)
    camera_from_points = np.eye(4)
    camera_from_points[:3] = np.column_stack([rotation, translation])

    # OpenCV refits the pose to the inliers, which can diverge although it reports success.
    reprojected_pixels = project_points(points, camera_from_points, intrinsics)
    errors_px = np.linalg.norm(reprojected_pixels - pixels, axis=1)
    verified_count = np.count_nonzero(errors_px < max_error_px)
    if verified_count < max(MIN_INLIER_COUNT, len(inlier_indices) / 2):
        return None
    return camera_from_points
