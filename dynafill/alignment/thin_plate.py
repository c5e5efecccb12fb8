"""Fits a thin-plate spline to optical flow that may be missing, known along one direction only, or wrong."""

from functools import lru_cache
from threading import Lock
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solveh_banded
from threadpoolctl import ThreadpoolController

# The spline starts almost rigid, so that it ignores a moving object instead of bending around it.
STIFFNESS_SCHEDULE = (300, 15, 1)
OUTLIER_SCALES_PX = (2.0, 0.7)  # of the cells' weights after each fit but the last
RIDGE = 1e-5  # keeps the system solvable without any constraint
MIN_INFORMATION = 0.01
BENDING_TERMS = ((2, 0, 1), (0, 2, 1), (1, 1, 2))  # the orders of a derivative along y and x, and its weight

# On several threads, OpenBLAS spins between the small blocks of a banded system, and takes 100 times as long on a busy
# machine. Its thread count is global, so one thread at a time changes it.
_BLAS_THREAD_POOLS = ThreadpoolController().select(user_api="blas")
_BLAS_LIMIT_LOCK = Lock()


class FlowConstraints(NamedTuple):
    """The normal equations A u = b of the flow u in each cell. Each field is [rows, columns]."""

    a_xx: np.ndarray
    a_xy: np.ndarray
    a_yy: np.ndarray
    b_x: np.ndarray
    b_y: np.ndarray

    def shift_solution(self, offsets: np.ndarray) -> Self:
        """Return the constraints of the flow plus `offsets` [rows, columns, 2]."""
        offset_x = offsets[..., 0]
        offset_y = offsets[..., 1]
        b_x = self.b_x + self.a_xx * offset_x + self.a_xy * offset_y
        b_y = self.b_y + self.a_xy * offset_x + self.a_yy * offset_y
        return self._replace(b_x=b_x, b_y=b_y)


def fit_thin_plate(constraints: FlowConstraints, stiffness: float) -> np.ndarray:
    """Return the flow [rows, columns, 2] float32 that fits `constraints` and bends least, weighted by `stiffness`."""
    row_count, column_count = constraints.a_xx.shape
    if column_count > row_count:  # The cost of a banded system grows with the square of a row's length.
        transposed = FlowConstraints._make(cells.T for cells in constraints)
        return np.ascontiguousarray(fit_thin_plate(transposed, stiffness).transpose(1, 0, 2))

    cells = FlowConstraints._make(each.ravel().astype(float) for each in constraints)
    bending = stiffness * _build_bending_matrix(row_count, column_count)
    flow = _solve_flow(cells, np.ones(row_count * column_count), STIFFNESS_SCHEDULE[0] * bending)
    for stiffness_factor, outlier_scale_px in zip(STIFFNESS_SCHEDULE[1:], OUTLIER_SCALES_PX, strict=True):
        weights = 1 / np.sqrt(1 + _compute_squared_errors(cells, flow) / outlier_scale_px**2)
        flow = _solve_flow(cells, weights, stiffness_factor * bending)
    return flow.reshape(row_count, column_count, 2).astype(np.float32)


def _solve_flow(cells: FlowConstraints, weights: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Return the flow [n, 2] for `cells` with `weights` [n]. `bands` is the bending matrix, which is overwritten."""
    bands[0, 0::2] += weights * cells.a_xx + RIDGE
    bands[0, 1::2] += weights * cells.a_yy + RIDGE
    bands[1, 0::2] += weights * cells.a_xy
    right_side = np.column_stack([weights * cells.b_x, weights * cells.b_y]).ravel()
    with _BLAS_LIMIT_LOCK, _BLAS_THREAD_POOLS.limit(limits=1):
        flow = solveh_banded(bands, right_side, overwrite_ab=True, lower=True, check_finite=False)
    return flow.reshape(-1, 2)


def _compute_squared_errors(cells: FlowConstraints, flow: np.ndarray) -> np.ndarray:
    """Return the squared distance [n] in pixels from `flow` [n, 2] to each cell's own, in the directions it fixes."""
    a_xx = cells.a_xx + MIN_INFORMATION
    a_yy = cells.a_yy + MIN_INFORMATION
    flow_x, flow_y = flow.T
    residual_x = cells.a_xx * flow_x + cells.a_xy * flow_y - cells.b_x
    residual_y = cells.a_xy * flow_x + cells.a_yy * flow_y - cells.b_y
    quadratic_form = a_yy * residual_x**2 - 2 * cells.a_xy * residual_x * residual_y + a_xx * residual_y**2
    return quadratic_form / (a_xx * a_yy - cells.a_xy**2) / (a_xx + a_yy)


@lru_cache(maxsize=64)
def _build_bending_matrix(row_count: int, column_count: int) -> np.ndarray:
    """Return the lower bands of the bending energy's matrix, for unknowns that alternate between x and y."""
    energy = np.zeros((row_count * column_count,) * 2)
    for order_y, order_x, weight in BENDING_TERMS:
        energy += np.kron(
            weight * _build_difference_energy(row_count, order_y), _build_difference_energy(column_count, order_x)
        )

    unknown_count = 2 * len(energy)
    bands = np.zeros((min(4 * column_count + 1, unknown_count), unknown_count), order="F")
    for offset in range(0, len(bands), 2):
        bands[offset, : unknown_count - offset] = energy.diagonal(offset // 2).repeat(2)
    return bands


def _build_difference_energy(count: int, order: int) -> np.ndarray:
    """Return the matrix [`count`, `count`] of the sum of a vector's squared differences of `order`."""
    differences = np.diff(np.eye(count), order, axis=0)
    return differences.T @ differences
