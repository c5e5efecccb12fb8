"""The inpainting report: its tables, its figures and its point clouds."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dynafill.evaluation.metric_columns import MetricColumn
from dynafill.evaluation.report import write_report
from dynafill.io.ply import write_ply
from dynafill.tasks.inpainting.evaluation.example_selection import ExampleSelector
from dynafill.tasks.inpainting.evaluation.visualization import (
    accumulate_point_clouds,
    has_noise_study,
    plot_noise_curves,
    render_depth_row,
    render_gating_row,
    render_point_cloud_row,
    render_rgb_row,
)

TEMPLATE_PATH = Path(__file__).parent / "templates" / "report.html"

PSNR_COLUMN = MetricColumn("psnr", "PSNR", 2, "dB", higher_is_better=True)
LPIPS_COLUMN = MetricColumn("lpips", "LPIPS", 4)
DEPTH_MAE_COLUMN = MetricColumn("depth_mae", "MAE", 2, "m")
TIME_COLUMN = MetricColumn("ms_per_frame", "ms a frame", 1, is_ranked=False)
IMAGE_COLUMNS = (
    MetricColumn("l1", "L1", 4),
    PSNR_COLUMN,
    MetricColumn("ssim", "SSIM", 4, higher_is_better=True),
    LPIPS_COLUMN,
    MetricColumn("fid", "FID", 2),
    MetricColumn("fid_imagenet", "FID-like, ImageNet", 2),
    MetricColumn("fvd", "FVD", 1),
    MetricColumn("flicker", "Flicker", 4),
)
DEPTH_COLUMNS = (
    MetricColumn("depth_rmse", "Depth RMSE", 2, "m"),
    DEPTH_MAE_COLUMN,
    MetricColumn("depth_rmse_all", "RMSE, all depth", 1),
    MetricColumn("depth_mae_all", "MAE, all depth", 1),
)
MOTION_COLUMNS = (MetricColumn("motion_error_m", "Error", 4, "m"), MetricColumn("motion_error_deg", "Error", 4, "°"))
SUMMARY_COLUMNS = (  # for the terminal
    PSNR_COLUMN._replace(key="hole_psnr", title="hole PSNR"),
    PSNR_COLUMN._replace(title="frame PSNR"),
    LPIPS_COLUMN,
    DEPTH_MAE_COLUMN._replace(title="depth MAE"),
    TIME_COLUMN._replace(title="time", unit="ms"),
)


def _prefix_image_columns(prefix: str) -> list[MetricColumn]:
    return [column._replace(key=prefix + column.key) for column in IMAGE_COLUMNS]


TABLES = {  # by title; the template omits the columns that no method has
    "In the hole": [*_prefix_image_columns("hole_"), *DEPTH_COLUMNS],
    "Whole frame: the image-to-image protocol": [*IMAGE_COLUMNS, TIME_COLUMN],
    "Pasted into the truth: the inpainting protocol": _prefix_image_columns("pasted_"),
    "Shadows and reflections": _prefix_image_columns("shadow_"),
    "Estimated motion, from frame to frame": list(MOTION_COLUMNS),
}


def write_inpainting_report(
    results: dict[str, Any], selector: ExampleSelector, intrinsics: np.ndarray, output_directory: Path
) -> None:
    """Write `results`, the contents of metrics.json, and the examples in `selector` into `output_directory`.

    `intrinsics` [3, 3] are those of the examples' frames.
    """
    primary_name = selector.primary_method_name
    animations = list(selector.animations.values())
    middle_examples = [examples[len(examples) // 2] for examples in animations]
    point_clouds = accumulate_point_clouds(animations[0], primary_name, intrinsics)

    figures = {"examples": np.vstack([render_rgb_row(example) for example in middle_examples])}
    gating_rows = [
        render_gating_row(example.frame, example.predictions[primary_name], example.gating)
        for example in middle_examples
        if example.gating is not None
    ]
    if gating_rows:
        figures["gating"] = np.vstack(gating_rows)
    if point_clouds:
        figures["clouds"] = render_point_cloud_row(point_clouds.values(), animations[0][0].frame.world_from_camera)
    if has_noise_study(results["methods"]):
        figures["noise"] = plot_noise_curves(results["methods"], primary_name)

    write_report(
        TEMPLATE_PATH,
        results,
        output_directory,
        tables=TABLES,
        primary_name=primary_name,
        method_names=selector.method_names,
        figures=figures,
        animations=[(examples, [render_rgb_row(example) for example in examples]) for examples in animations],
        depth_rows=[(example, render_depth_row(example)) for example in middle_examples],
        worst_cases=[(example, render_rgb_row(example)) for example in selector.worst_cases],
    )
    for name, image in figures.items():
        Image.fromarray(image).save(output_directory / f"{name}.png")
    for name, point_cloud in point_clouds.items():
        write_ply(point_cloud, output_directory / f"{name}.ply")
