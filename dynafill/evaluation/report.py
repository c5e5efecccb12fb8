"""Writes metrics.json, and a report.html that needs no other file."""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from PIL import Image

from dynafill.common.files import write_file_atomically
from dynafill.recording.schema import FRAME_INTERVAL_S

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METRICS_FILE_NAME = "metrics.json"
REPORT_FILE_NAME = "report.html"
SHARED_TEMPLATES_DIRECTORY = Path(__file__).parent / "templates"
WEBP_OPTIONS = {"quality": 88, "method": 1, "kmax": 1}  # fast encoding, in which every frame is a keyframe


def write_report(template_path: Path, results: Mapping[str, object], output_directory: Path, **context: object) -> None:
    """Write `results` as JSON, and the Jinja template `template_path` as HTML, into `output_directory`.

    The template's variables are the entries of `results` and of `context`. It can extend page.html, import the macros
    of parts.html, and embed images with the filter `data_url`.
    """
    loader = jinja2.FileSystemLoader([template_path.parent, SHARED_TEMPLATES_DIRECTORY])
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["data_url"] = encode_data_url
    page = environment.get_template(template_path.name).render(**results, **context)
    output_directory.mkdir(parents=True, exist_ok=True)
    # A truncated metrics.json would no longer identify the directory as replaceable.
    write_file_atomically(output_directory / METRICS_FILE_NAME, f"{json.dumps(results, indent=2)}\n".encode())
    write_file_atomically(output_directory / REPORT_FILE_NAME, page.encode(errors="replace"))


def render_figure(figure: "Figure") -> np.ndarray:
    """Return the Matplotlib `figure` as uint8 RGB [H, W, 3]."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    rgba = np.array(canvas.buffer_rgba())
    return rgba[..., :3]


def encode_data_url(image_or_frames: np.ndarray | list[np.ndarray]) -> str:
    """Return a WebP data URL of `image_or_frames`: a uint8 image [H, W, 3], or a list of them to animate."""
    frames = image_or_frames if isinstance(image_or_frames, list) else [image_or_frames]
    images = [Image.fromarray(frame) for frame in frames]
    frame_duration_ms = round(1000 * FRAME_INTERVAL_S)
    buffer = io.BytesIO()
    images[0].save(buffer, "WEBP", save_all=True, append_images=images[1:], duration=frame_duration_ms, **WEBP_OPTIONS)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
