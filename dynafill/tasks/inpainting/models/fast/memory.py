"""The recurrent state of `fast`, which has a fixed size.

Keyframes supply the background that the camera has observed. For background that it never has, there is a running mean
of each viewing direction: a street's cross-section changes slowly, so the curb behind a parked car is in the direction
where the curb was a second ago.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from dynafill.nn.image_ops import find_pixel_indices, gather_pixels, sample_images
from dynafill.nn.projection import build_pixel_grid, invert_rigid_transform, reproject_pixels
from dynafill.tasks.inpainting.models.fast.moments import (
    MIN_INVERSE_DEPTH,
    MIN_WEIGHT,
    MOMENT_CHANNEL_COUNT,
    compute_moments,
)

KEYFRAME_COUNT = 6

# The channels of a keyframe.
KEYFRAME_CHANNEL_COUNT = 5
RGB_CHANNELS = slice(0, 3)
INVERSE_DEPTH_CHANNEL = 3
VISIBILITY_CHANNEL = 4  # 1 where the camera observed the background, 0 where it was inpainted

VISIBILITY_EXPONENT = 4  # A pixel's weight is its visibility to this power.
BACKGROUND_UPDATE_RATE = 0.15  # per frame
INPAINTED_PIXEL_WEIGHT = 1e-4  # in the background mean, relative to an observed pixel

# The weight of a keyframe's sample. Its depth ratio is the point's depth in the keyframe over its current depth.
MIN_DEPTH_RATIO = 0.3  # Samples with a smaller ratio are discarded.
DEPTH_RATIO_PENALTY = 8  # per unit of |log ratio|: a view from another distance has another level of detail
AGE_PENALTY = 0.03  # per frame
DEPTH_MISMATCH_TOLERANCE = 0.06  # relative; a sample beyond this shows another surface
DEPTH_MISMATCH_EPSILON = 10 * MIN_INVERSE_DEPTH  # 1/m; differences among very distant points do not count
MIN_LOG_WEIGHT = -12

MIN_SPLAT_WEIGHT = 10 * MIN_WEIGHT


class KeyframeMemory(NamedTuple):
    """Keyframes and the background mean of one camera stream.

    Frame number n replaces the keyframe whose index is the count of trailing zero bits of n, so the keyframes are about
    1, 2, 4, ... 32 frames old. The model's state has a leading batch dimension; the methods take one element of it.
    """

    keyframes: Tensor  # [6, 5, H, W]
    key_from_camera: Tensor  # [6, 4, 4]
    frame_numbers: Tensor  # [6], counted from 1; 0 marks an unused keyframe
    background_mean: Tensor  # [7, H, W] moments

    @classmethod
    def create_empty(cls, images: Tensor) -> Self:
        """Return a batched memory of zeros with the batch size, image size and device of `images` [B, C, H, W]."""
        batch_size, _, height, width = images.shape
        return cls(
            keyframes=images.new_zeros(batch_size, KEYFRAME_COUNT, KEYFRAME_CHANNEL_COUNT, height, width),
            key_from_camera=images.new_zeros(batch_size, KEYFRAME_COUNT, 4, 4),
            frame_numbers=images.new_zeros(batch_size, KEYFRAME_COUNT),
            background_mean=images.new_zeros(batch_size, MOMENT_CHANNEL_COUNT, height, width),
        )

    def apply_motion(self, K: Tensor, current_from_previous: Tensor) -> Self:
        """Return the memory as seen after the motion `current_from_previous` [4, 4] of the camera `K` [3, 3].

        The background mean lies at infinity, so it follows only the rotation.
        """
        previous_from_current = invert_rigid_transform(current_from_previous)
        rows, columns = build_pixel_grid(self.background_mean)
        inverse_depth = K.new_zeros(1)
        x, y, _ = reproject_pixels(K, previous_from_current, rows, columns, inverse_depth)  # [H, W]
        background_mean = sample_images(self.background_mean[None], x[None], y[None])[0]
        key_from_camera = self.key_from_camera @ previous_from_current
        return self._replace(key_from_camera=key_from_camera, background_mean=background_mean)

    def insert_frame(self, rgb: Tensor, inverse_depth: Tensor, visibility: Tensor) -> Self:
        """Return the memory with the current frame: `rgb` [3, H, W], `inverse_depth` and `visibility` [1, H, W]."""
        frame_number = self.frame_numbers.max() + 1
        periods = 2 ** torch.arange(1, KEYFRAME_COUNT, device=rgb.device)
        keyframe_index = (frame_number % periods == 0).sum()[None]  # [1]
        keyframe = torch.cat([rgb, inverse_depth, visibility])
        identity = torch.eye(4, device=rgb.device)
        moments = compute_moments(rgb, inverse_depth, visibility**VISIBILITY_EXPONENT + INPAINTED_PIXEL_WEIGHT)
        return type(self)(
            keyframes=self.keyframes.index_copy(0, keyframe_index, keyframe[None]),
            key_from_camera=self.key_from_camera.index_copy(0, keyframe_index, identity[None]),
            frame_numbers=self.frame_numbers.index_copy(0, keyframe_index, frame_number[None]),
            background_mean=torch.lerp(self.background_mean, moments, BACKGROUND_UPDATE_RATE),
        )

    def warp_latest_inverse_depth(self, K: Tensor, hole: Tensor) -> Tensor:
        """Forward-warp the latest keyframe's inverse depth into `hole` [H, W] of the camera `K` [3, 3].

        The result [H, W] is in 1/m, and 0 where no point is projected.
        """
        height, width = hole.shape
        latest_index = self.frame_numbers.argmax()[None]
        key_inverse_depth = self.keyframes[:, INVERSE_DEPTH_CHANNEL].index_select(0, latest_index)[0]  # [H, W]
        camera_from_key = invert_rigid_transform(self.key_from_camera.index_select(0, latest_index)[0])
        rows, columns = build_pixel_grid(hole)
        x, y, depth_ratio = reproject_pixels(K, camera_from_key, rows, columns, key_inverse_depth)  # [H, W]
        inverse_depth = key_inverse_depth.flatten() / depth_ratio.flatten()  # [H * W]

        # A border of one pixel receives the points that are projected outside the image.
        padded_x = (x.flatten() + 1).clamp(0, width + 1)
        padded_y = (y.flatten() + 1).clamp(0, height + 1)
        nearest_indices = (padded_y.round() * (width + 2) + padded_x.round()).long()
        is_in_hole = F.pad(hole, [1, 1, 1, 1]).flatten().index_select(0, nearest_indices)
        points = gather_pixels(torch.stack([padded_x, padded_y, inverse_depth]), find_pixel_indices(is_in_hole))
        return _splat_inverse_depth(points, height, width)

    def sample_keyframes(self, K: Tensor, rows: Tensor, columns: Tensor, inverse_depth: Tensor, mode: str) -> Tensor:
        """Return two sets of moments [7, 2, n]: of what any keyframe observed, and of the latest result.

        `rows`, `columns` and `inverse_depth` [n] locate points in the camera `K` [3, 3]. `mode` is the interpolation
        mode of `grid_sample`.
        """
        x, y, depth_ratio = reproject_pixels(K, self.key_from_camera, rows, columns, inverse_depth)  # [6, n]
        samples = sample_images(self.keyframes, x[:, None], y[:, None], mode, "border")  # [6, 5, 1, n]
        samples = samples[:, :, 0].transpose(0, 1)  # [5, 6, n]
        rgb = samples[RGB_CHANNELS].clamp(0, 1)
        key_inverse_depth = samples[INVERSE_DEPTH_CHANNEL].clamp(min=0)
        visibility = samples[VISIBILITY_CHANNEL].clamp(0, 1)

        validity = self._compute_sample_validity(x, y, depth_ratio)  # [6, n]
        current_inverse_depth = _transfer_inverse_depth(key_inverse_depth, inverse_depth, depth_ratio)
        moments = compute_moments(rgb, current_inverse_depth[None], validity[None])  # [7, 6, n]

        ages = (self.frame_numbers.max() - self.frame_numbers)[:, None]  # [6, 1] frames
        weights = _compute_view_weights(key_inverse_depth, inverse_depth, depth_ratio, ages)
        weights = weights * visibility**VISIBILITY_EXPONENT
        observed_moments = (moments * weights).sum(1)
        latest_moments = (moments * (ages == 0)).sum(1)
        return torch.stack([observed_moments, latest_moments], dim=1)

    def _compute_sample_validity(self, x: Tensor, y: Tensor, depth_ratio: Tensor) -> Tensor:
        """Return 1 for the samples [6, n] inside a used keyframe, falling to 0 within one pixel of its edge."""
        height, width = self.keyframes.shape[-2:]
        margin_x = width / 2 - (x - (width - 1) / 2).abs()
        margin_y = height / 2 - (y - (height - 1) / 2).abs()
        is_used = (self.frame_numbers > 0)[:, None]
        return torch.minimum(margin_x, margin_y).clamp(0, 1) * is_used * (depth_ratio > MIN_DEPTH_RATIO)


def _compute_view_weights(
    key_inverse_depth: Tensor, inverse_depth: Tensor, depth_ratio: Tensor, ages: Tensor
) -> Tensor:
    """Return weights [6, n] that favor recent views of the same surface from the same distance."""
    sampled_inverse_depth = key_inverse_depth * depth_ratio  # equals `inverse_depth` on the same surface
    mismatch = sampled_inverse_depth - inverse_depth
    mismatch = mismatch / (sampled_inverse_depth + inverse_depth + DEPTH_MISMATCH_EPSILON)
    log_weights = -DEPTH_RATIO_PENALTY * depth_ratio.log().abs() - AGE_PENALTY * ages
    log_weights = log_weights - (mismatch / DEPTH_MISMATCH_TOLERANCE).square()
    return log_weights.clamp(min=MIN_LOG_WEIGHT).exp()


def _transfer_inverse_depth(key_inverse_depth: Tensor, inverse_depth: Tensor, depth_ratio: Tensor) -> Tensor:
    """Convert `key_inverse_depth` [6, n] to the current camera.

    The cameras are (1 - `depth_ratio`) / `inverse_depth` meters apart along the optical axis.
    """
    relative_offset = key_inverse_depth * (1 - depth_ratio) / inverse_depth.clamp(min=MIN_INVERSE_DEPTH)
    return key_inverse_depth / (1 + relative_offset).clamp(min=MIN_DEPTH_RATIO)


def _splat_inverse_depth(points: Tensor, height: int, width: int) -> Tensor:
    """Splat `points` [3, n] bilinearly, and return the weighted mean inverse depth [`height`, `width`].

    A point is its x and y in the image padded by one pixel, and its inverse depth. Near points have more weight. There
    is no z-buffer, because an arbitrarily small change of the input could change which point it selects.
    """
    x, y, inverse_depth = points
    padded_width = width + 2
    padded_height = height + 4  # The lower corners of a point on the bottom border lie up to two rows beyond it.
    left = x.floor()
    top = y.floor()
    row_weights = torch.stack([top + 1 - y, y - top])  # [2, n]
    column_weights = torch.stack([left + 1 - x, x - left])  # [2, n]
    bilinear_weights = (row_weights[:, None] * column_weights).flatten(0, 1)  # [4, n]
    weights = bilinear_weights * inverse_depth * inverse_depth

    corner_offsets = torch.tensor([[0], [1], [padded_width], [padded_width + 1]], device=x.device)
    corner_indices = (top * padded_width + left).long() + corner_offsets  # [4, n]
    contributions = torch.stack([weights * inverse_depth, weights]).flatten(1)  # [2, 4 * n]
    sums = x.new_zeros(2, padded_height * padded_width)
    weighted_sum, weight_sum = sums.scatter_add(1, corner_indices.flatten().expand(2, -1), contributions)
    padded_mean = (weighted_sum / weight_sum.clamp(min=MIN_SPLAT_WEIGHT)).view(padded_height, padded_width)
    return padded_mean[1 : height + 1, 1:-1]
