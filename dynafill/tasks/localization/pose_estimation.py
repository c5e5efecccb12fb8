"""Estimates a camera pose from retrieved database frames with depth.

SIFT and PnP give an initial pose. The query is then warped into the view of the database frame, where corners can be
tracked with subpixel precision. The confidence is the fraction of the corners that correlate and agree with the pose.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.geometry.projection import MIN_INLIER_COUNT, project_points, solve_pnp, unproject_keypoints
from dynafill.image.masks import dilate_mask
from dynafill.tasks.localization.frame_source import is_pose_known
from dynafill.tasks.localization.index.frame_cache import FrameCache
from dynafill.tasks.localization.processed_frame import ProcessedFrame

CANDIDATE_COUNT = 10  # of retrieved frames to try
REFERENCE_CACHE_SIZE = 32
MIN_CONFIDENCE = 0.4  # Below this, the place is unknown.
SUFFICIENT_CONFIDENCE = 0.7  # This ends the search.
NOMINAL_IMAGE_SIZE = 256  # Distances in pixels apply up to this size, and grow in proportion beyond it.

SIFT_DETECTOR = cv2.SIFT.create(nfeatures=1000, contrastThreshold=0.015, enable_precise_upscale=True)
MAX_DISTANCE_RATIO = 0.9  # Lowe's ratio test.
MAX_MATCH_ERROR_PX = 2.5
MATCH_RANSAC_ITERATION_COUNT = 1000

MAX_CORNER_COUNT = 400
MIN_CONFIDENCE_DENOMINATOR = MAX_CORNER_COUNT / 4  # A few consistent corners are weak evidence.
MIN_CORNER_QUALITY = 0.003
MIN_CORNER_DISTANCE_PX = 5
TRACKING_WINDOW_SIZE = (11, 11)
TRACKING_WINDOW_OFFSETS = np.indices(TRACKING_WINDOW_SIZE).reshape(2, -1).T - TRACKING_WINDOW_SIZE[0] // 2  # [121, 2]
MIN_PATCH_CORRELATION = 0.5
MAX_TRACKING_ERROR_PX = 1.0

# The detail image is a band-pass filtered image, divided by its local standard deviation.
FINE_SIGMA_PX = 0.6
COARSE_SIGMA_PX = 2.5
CONTRAST_SIGMA_PX = 4
NOISE_VARIANCE = 4
DETAIL_GAIN = 40
DETAIL_MEAN = 128


class PoseEstimate(NamedTuple):
    """The pose of a query. `world_from_camera` and `database_index` are None if its place is unknown."""

    world_from_camera: np.ndarray | None = None  # [4, 4]
    confidence: float = 0.0
    database_index: int | None = None  # of the frame from which the pose was computed


class ImageFeatures(NamedTuple):
    """The inputs to matching and tracking that depend on one frame only."""

    gray: np.ndarray  # [H, W] uint8
    detail: np.ndarray  # [H, W] uint8, invariant to illumination
    valid_mask: np.ndarray  # [H, W] uint8: 1 where a feature may lie
    keypoints: np.ndarray  # [n, 2]
    descriptors: np.ndarray  # [n, 128], RootSIFT
    intrinsics: np.ndarray  # [3, 3]

    @property
    def pixel_scale(self) -> float:
        """The factor on distances that are specified for `NOMINAL_IMAGE_SIZE`."""
        return max(1, self.gray.size**0.5 / NOMINAL_IMAGE_SIZE)


class ReferenceFrame(NamedTuple):
    """A database frame whose pixels can be unprojected."""

    features: ImageFeatures
    depth_m: np.ndarray  # [H, W]

    def unproject_keypoints(self, pixels: np.ndarray) -> np.ndarray:
        """Return the points [n, 3] at `pixels` [n, 2], in the frame's camera coordinates."""
        return unproject_keypoints(pixels, self.depth_m, self.features.intrinsics)


class PoseEstimator:
    """Estimates poses in the world frame of `database`, which must satisfy `can_estimate_poses`."""

    def __init__(self, database: FrameCache) -> None:
        self._database_poses = database.poses
        self._get_reference = lru_cache(REFERENCE_CACHE_SIZE)(partial(_read_reference_frame, database))

    def estimate_pose(self, frame: ProcessedFrame, candidate_indices: np.ndarray) -> PoseEstimate:
        """Return the pose of `frame`, which needs intrinsics, from the retrieved `candidate_indices`, best first."""
        query = _extract_features(frame._replace(depth_m=None))
        best_estimate = PoseEstimate()
        for database_index in candidate_indices[:CANDIDATE_COUNT].tolist():
            world_from_reference = self._database_poses[database_index]
            reference = self._get_reference(database_index) if is_pose_known(world_from_reference) else None
            if reference is None:
                continue
            initial_query_from_reference = _estimate_initial_pose(query, reference)
            if initial_query_from_reference is None:
                continue
            query_from_reference, confidence = _refine_pose(query, reference, initial_query_from_reference)
            if confidence > best_estimate.confidence:
                world_from_camera = world_from_reference @ np.linalg.inv(query_from_reference)
                best_estimate = PoseEstimate(world_from_camera, confidence, database_index)
            if confidence >= SUFFICIENT_CONFIDENCE:
                break
        if best_estimate.confidence < MIN_CONFIDENCE:
            return PoseEstimate(confidence=best_estimate.confidence)
        return best_estimate


def _read_reference_frame(database: FrameCache, index: int) -> ReferenceFrame | None:
    frame = database.read_frame(index)
    return None if frame.depth_m is None else ReferenceFrame(_extract_features(frame), frame.depth_m)


def _extract_features(frame: ProcessedFrame) -> ImageFeatures:
    if frame.intrinsics is None:
        raise ValueError("frame.intrinsics must be a 3 × 3 matrix to estimate a pose, got None")
    gray = cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2GRAY)
    valid_mask = _compute_valid_mask(frame)
    keypoints, descriptors = _compute_upright_root_sift(gray, valid_mask)
    return ImageFeatures(gray, _compute_detail_image(gray), valid_mask, keypoints, descriptors, frame.intrinsics)


def _compute_valid_mask(frame: ProcessedFrame) -> np.ndarray:
    if frame.depth_m is not None:
        is_valid = (frame.depth_m > 0) & (frame.depth_m < SKY_DEPTH_M)
    elif frame.mask is not None:
        is_valid = ~dilate_mask(frame.mask)
    else:
        is_valid = np.ones(frame.rgb.shape[:2], bool)
    return is_valid.view(np.uint8)


def _compute_upright_root_sift(gray: np.ndarray, valid_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return keypoints [n, 2] and descriptors [n, 128] with a fixed orientation, as cameras on vehicles are upright."""
    oriented_keypoints = SIFT_DETECTOR.detect(gray, valid_mask)
    # The detector repeats a keypoint for each dominant orientation.
    keypoints = list({(keypoint.pt, keypoint.size): keypoint for keypoint in oriented_keypoints}.values())
    if not keypoints:
        return np.zeros((0, 2)), np.zeros((0, SIFT_DETECTOR.descriptorSize()), np.float32)
    for keypoint in keypoints:
        keypoint.angle = 0
    keypoints, histograms = SIFT_DETECTOR.compute(gray, keypoints)
    pixels = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))
    return pixels, np.sqrt(histograms / histograms.sum(1, keepdims=True).clip(1))


def _compute_detail_image(gray: np.ndarray) -> np.ndarray:
    fine = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), FINE_SIGMA_PX)
    band_pass = fine - cv2.GaussianBlur(fine, (0, 0), COARSE_SIGMA_PX)
    local_variance = cv2.GaussianBlur(band_pass**2, (0, 0), CONTRAST_SIGMA_PX)
    normalized = band_pass / np.sqrt(local_variance + NOISE_VARIANCE)
    return cv2.convertScaleAbs(normalized, alpha=DETAIL_GAIN, beta=DETAIL_MEAN)


def _estimate_initial_pose(query: ImageFeatures, reference: ReferenceFrame) -> np.ndarray | None:
    """Return query_from_reference [4, 4] from mutual nearest SIFT matches, or None if too few are consistent."""
    if min(len(query.keypoints), len(reference.features.keypoints)) < MIN_INLIER_COUNT:
        return None
    squared_distances = 2 - 2 * query.descriptors @ reference.features.descriptors.T  # [query, reference]
    nearest_references = squared_distances.argmin(1)
    nearest_queries = squared_distances.argmin(0)
    is_mutual = nearest_queries[nearest_references] == np.arange(len(squared_distances))
    smallest, second_smallest = np.partition(squared_distances, 1, axis=1)[:, :2].T
    is_match = is_mutual & (smallest < MAX_DISTANCE_RATIO**2 * second_smallest)
    points = reference.unproject_keypoints(reference.features.keypoints[nearest_references[is_match]])
    max_error_px = MAX_MATCH_ERROR_PX * query.pixel_scale
    return solve_pnp(points, query.keypoints[is_match], query.intrinsics, max_error_px, MATCH_RANSAC_ITERATION_COUNT)


def _refine_pose(
    query: ImageFeatures, reference: ReferenceFrame, query_from_reference: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return an improved `query_from_reference` [4, 4], and its confidence."""
    features = reference.features
    size = features.gray.shape
    reference_pixels = np.indices(size, np.float32)[::-1].reshape(2, -1).T  # [H × W, 2]
    reference_points = reference.unproject_keypoints(reference_pixels)
    warp_map = project_points(reference_points, query_from_reference, query.intrinsics).reshape(*size, 2)
    warped_detail = _sample_image(query.detail, warp_map, border_value=DETAIL_MEAN)
    warped_valid_mask = _sample_image(query.valid_mask, warp_map)
    overlap_mask = cv2.erode(warped_valid_mask & features.valid_mask, np.ones((3, 3)))

    min_distance_px = MIN_CORNER_DISTANCE_PX * features.pixel_scale
    corners = cv2.goodFeaturesToTrack(
        features.gray, MAX_CORNER_COUNT, MIN_CORNER_QUALITY, min_distance_px, mask=overlap_mask
    )  # [n, 1, 2]
    if corners is None:
        return query_from_reference, 0.0
    tracked_corners, is_tracked = _track_corners(features.detail, warped_detail, corners)

    points = reference.unproject_keypoints(corners[is_tracked, 0])
    query_pixels = _sample_image(warp_map, tracked_corners)[is_tracked, 0]
    max_error_px = MAX_TRACKING_ERROR_PX * query.pixel_scale
    refined_pose = solve_pnp(points, query_pixels, query.intrinsics, max_error_px)
    if refined_pose is None:
        return query_from_reference, 0.0
    errors_px = np.linalg.norm(project_points(points, refined_pose, query.intrinsics) - query_pixels, axis=1)
    inlier_count = np.count_nonzero(errors_px < max_error_px)
    return refined_pose, float(inlier_count / max(len(corners), MIN_CONFIDENCE_DENOMINATOR))


def _track_corners(source: np.ndarray, target: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `corners` [n, 1, 2] of the detail image `source` in `target`, and whether their patches correlate [n]."""
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        source, target, corners, None, winSize=TRACKING_WINDOW_SIZE, maxLevel=1
    )
    source_patches = _sample_image(source, corners + TRACKING_WINDOW_OFFSETS) - float(DETAIL_MEAN)  # [n, 121]
    target_patches = _sample_image(target, tracked_corners + TRACKING_WINDOW_OFFSETS) - float(DETAIL_MEAN)
    dot_products = (source_patches * target_patches).sum(1)
    norm_products = np.sqrt((source_patches**2).sum(1) * (target_patches**2).sum(1))
    is_correlated = dot_products > MIN_PATCH_CORRELATION * norm_products
    return tracked_corners, (status.ravel() > 0) & is_correlated


def _sample_image(image: np.ndarray, pixels: np.ndarray, border_value: int = 0) -> np.ndarray:
    """Interpolate `image` at `pixels` [a, b, 2]."""
    return cv2.remap(image, pixels.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=border_value)
