"""The figures of the inpainting report, each as a uint8 image [H, W, 3]."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from dynafill.datasets.paired_frames import PairedFrame
from dynafill.evaluation.report import render_figure
from dynafill.geometry.point_cloud import PointCloud, VoxelAccumulator, render_point_cloud
from dynafill.image.visualization import colorize_depth
from dynafill.tasks.inpainting.evaluation.accumulator import MetricTable
from dynafill.tasks.inpainting.evaluation.example_selection import ReportExample
from dynafill.tasks.inpainting.evaluation.methods import GatingImages, MethodPrediction
from dynafill.tasks.inpainting.evaluation.studies import (
    INPAINTED_ODOMETRY_METHOD,
    NOISE_AMOUNTS,
    RAW_ODOMETRY_METHOD,
    NoiseType,
    format_noise_method_name,
)
from dynafill.tasks.inpainting.evaluation_names import INPUT_METHOD, TELEA_METHOD

# The point clouds are viewed from above and behind the first camera.
VIEW_PITCH_DEG = -24
VIEW_POSITION_M = (0, -5, -3)
VIEW_HEIGHT_PX = 320
VIEW_WIDTH_PX = 512

NOISE_PLOT_TITLES = {  # by metric key
    "hole_psnr": "PSNR in the hole (dB)",
    "hole_flicker": "Flicker in the hole",
    "depth_rmse": "Depth RMSE (m)",
    "lpips": "LPIPS",
    "fid": "FID",
    "fid_imagenet": "FID-like, ImageNet Inception",
    "fvd": "FVD",
}
REFERENCE_LINE_STYLES = {TELEA_METHOD: ":", RAW_ODOMETRY_METHOD: "--", INPAINTED_ODOMETRY_METHOD: "-."}
PLOT_COLUMN_COUNT = 3
FIGURE_WIDTH_IN = 11
PLOT_HEIGHT_IN = 3.2


def render_rgb_row(example: ReportExample) -> np.ndarray:
    """Return each method's colors in `example`, followed by the ground truth."""
    images = [prediction.rgb for prediction in example.predictions.values()]
    return np.hstack([*images, example.frame.target_rgb])


def render_depth_row(example: ReportExample) -> np.ndarray:
    """Return each method's depth in `example`, followed by the ground truth."""
    images = [_render_predicted_depth(prediction) for prediction in example.predictions.values()]
    return np.hstack([*images, colorize_depth(example.frame.target_depth_m)])


def render_gating_row(frame: PairedFrame, prediction: MethodPrediction, gating: GatingImages) -> np.ndarray:
    """Return a row of the paper's Fig. 7: the input of `frame`, the `gating` images, and the `prediction`."""
    gate_levels = (255 * gating.gate).astype(np.uint8)
    images = [
        frame.rgb,
        colorize_depth(frame.depth_m),
        np.where(frame.mask[..., None], gating.coarse_rgb, frame.rgb),
        cv2.cvtColor(cv2.applyColorMap(gate_levels, cv2.COLORMAP_JET), cv2.COLOR_BGR2RGB),
        prediction.rgb,
        _render_predicted_depth(prediction),
    ]
    return np.hstack(images)


def accumulate_point_clouds(
    examples: list[ReportExample], method_name: str, intrinsics: np.ndarray
) -> dict[str, PointCloud]:
    """Return the clouds of the paper's Fig. 10: `examples` "before" and "after" the method `method_name`.

    The frames of the camera `intrinsics` [3, 3] are registered by their true poses. The result is empty if the method
    predicts no depth.
    """
    point_clouds = {}
    for title, name in {"before": INPUT_METHOD, "after": method_name}.items():
        accumulator = VoxelAccumulator(intrinsics)
        for example in examples:
            prediction = example.predictions[name]
            if prediction.depth_m is None:
                return {}
            accumulator.add_frame(prediction.rgb, prediction.depth_m, example.frame.world_from_camera)
        point_clouds[title] = accumulator.build_point_cloud()
    return point_clouds


def render_point_cloud_row(point_clouds: Iterable[PointCloud], world_from_camera: np.ndarray) -> np.ndarray:
    """Render `point_clouds` side by side, from above and behind the camera at `world_from_camera` [4, 4]."""
    camera_from_view = np.eye(4)
    camera_from_view[:3, :3] = Rotation.from_euler("x", VIEW_PITCH_DEG, degrees=True).as_matrix()
    camera_from_view[:3, 3] = VIEW_POSITION_M
    world_from_view = world_from_camera @ camera_from_view
    images = [render_point_cloud(cloud, world_from_view, VIEW_HEIGHT_PX, VIEW_WIDTH_PX) for cloud in point_clouds]
    return np.hstack(images)


def has_noise_study(metrics: MetricTable) -> bool:
    """Return whether `metrics` includes the methods of the noise study."""
    return format_noise_method_name(NoiseType.MASK, NOISE_AMOUNTS[0]) in metrics


def plot_noise_curves(metrics: MetricTable, method_name: str) -> np.ndarray:
    """Plot the paper's Fig. 5: the `metrics` of the noise study, starting from those of `method_name` at p_n = 0."""
    from matplotlib.figure import Figure  # Only this study needs it.

    keys = [key for key in NOISE_PLOT_TITLES if key in metrics[method_name]]
    row_count = math.ceil(len(keys) / PLOT_COLUMN_COUNT)
    figure = Figure((FIGURE_WIDTH_IN, PLOT_HEIGHT_IN * row_count), layout="constrained")
    for position, key in enumerate(keys, 1):
        axes = figure.add_subplot(row_count, PLOT_COLUMN_COUNT, position, title=NOISE_PLOT_TITLES[key], xlabel="$p_n$")
        for noise_type in NoiseType:
            names = [method_name, *(format_noise_method_name(noise_type, amount) for amount in NOISE_AMOUNTS)]
            axes.plot((0, *NOISE_AMOUNTS), [metrics[name][key] for name in names], "o-", label=f"{noise_type} noise")
        for name, line_style in REFERENCE_LINE_STYLES.items():
            if name in metrics:
                axes.axhline(metrics[name][key], color="gray", linestyle=line_style, label=name)
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    return render_figure(figure)


def _render_predicted_depth(prediction: MethodPrediction) -> np.ndarray:
    """The image is black if the method predicts no depth."""
    return np.zeros_like(prediction.rgb) if prediction.depth_m is None else colorize_depth(prediction.depth_m)
