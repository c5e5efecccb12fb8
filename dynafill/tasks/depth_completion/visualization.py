"""Draws the learned neighbors of a propagation head, as in Fig. 6 of NL-3A."""

import cv2
import numpy as np

from dynafill.image.resize import resize_image
from dynafill.image.visualization import colorize_depth_relative
from dynafill.tasks.depth_completion.metrics import find_depth_boundaries

PATCH_COUNT = 6
PATCH_RADIUS_PX = 10
MAGNIFICATION = 8
PANEL_SIZE_PX = (2 * PATCH_RADIUS_PX + 1) * MAGNIFICATION
PANEL_CENTER_PX = PANEL_SIZE_PX // 2

LINE_COLOR = (255, 255, 255)
NEIGHBOR_COLOR = (255, 0, 255)
CENTER_COLOR = (0, 0, 0)
NEIGHBOR_RADIUS_PX = 3
CENTER_RADIUS_PX = 4


def draw_learned_neighbors(
    rgb: np.ndarray, target_depth_m: np.ndarray, neighbor_positions: np.ndarray
) -> np.ndarray | None:
    """Draw magnified patches of `rgb` [H, W, 3] and `target_depth_m` [H, W] around pixels on depth boundaries.

    Lines join each pixel to its `neighbor_positions` [N, 2, h, w]. Returns a uint8 RGB image, or None if the frame has
    no boundary.
    """
    working_size = neighbor_positions.shape[2:]
    if working_size[0] < len(target_depth_m):  # The model processed a downsampled frame.
        rgb = resize_image(rgb, working_size, cv2.INTER_NEAREST_EXACT)
        target_depth_m = resize_image(target_depth_m, working_size, cv2.INTER_NEAREST_EXACT)

    is_boundary = find_depth_boundaries(target_depth_m) & (target_depth_m > 0)
    interior = slice(PATCH_RADIUS_PX, -PATCH_RADIUS_PX)
    boundary_pixels = np.argwhere(is_boundary[interior, interior]) + PATCH_RADIUS_PX  # [M, 2]: row and column
    if len(boundary_pixels) == 0:
        return None

    figure_columns = []
    selected_indices = np.random.default_rng(0).integers(len(boundary_pixels), size=PATCH_COUNT)
    for row, column in boundary_pixels[selected_indices]:
        rows = slice(row - PATCH_RADIUS_PX, row + PATCH_RADIUS_PX + 1)
        columns = slice(column - PATCH_RADIUS_PX, column + PATCH_RADIUS_PX + 1)
        offsets_px = neighbor_positions[..., row, column] - (column, row)  # [N, 2]
        depth_patch = colorize_depth_relative(target_depth_m[rows, columns], target_depth_m)
        panels = np.vstack([_draw_panel(rgb[rows, columns], offsets_px), _draw_panel(depth_patch, offsets_px)])
        figure_columns.append(np.pad(panels, ((0, 0), (1, 1), (0, 0)), constant_values=255))
    return np.hstack(figure_columns)


def _draw_panel(patch: np.ndarray, offsets_px: np.ndarray) -> np.ndarray:
    """Magnify the RGB `patch`, and join its center to the neighbors at `offsets_px` [N, 2] (right and down)."""
    panel = resize_image(patch, (PANEL_SIZE_PX, PANEL_SIZE_PX), cv2.INTER_NEAREST)
    center = (PANEL_CENTER_PX, PANEL_CENTER_PX)
    neighbors = np.rint(offsets_px * MAGNIFICATION + PANEL_CENTER_PX).astype(int)
    for neighbor in neighbors.tolist():
        cv2.line(panel, center, neighbor, LINE_COLOR, 1, cv2.LINE_AA)
        cv2.circle(panel, neighbor, NEIGHBOR_RADIUS_PX, NEIGHBOR_COLOR, cv2.FILLED, cv2.LINE_AA)
    cv2.circle(panel, center, CENTER_RADIUS_PX, CENTER_COLOR, cv2.FILLED, cv2.LINE_AA)
    return panel
