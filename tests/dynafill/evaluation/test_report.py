import json
import re

import numpy as np
import pytest

from dynafill.evaluation.metric_columns import MetricColumn
from dynafill.evaluation.report import write_report

TEMPLATE = """
{% from "parts.html" import figure, table %}
{{ table("Scores", methods, columns) }}
{{ figure(image, "An example") }}
"""
COLUMNS = [
    MetricColumn("psnr", "PSNR", 1, "dB", higher_is_better=True),
    MetricColumn("l1", "L1", 2),
    MetricColumn("ms_per_frame", "Time", 0, "ms", is_ranked=False),
    MetricColumn("fid", "FID", 1),
]
RESULTS = {
    "methods": {"<a>": {"psnr": 20, "l1": 0.1, "ms_per_frame": 5}, "b": {"psnr": 30, "l1": 0.2, "ms_per_frame": 9}}
}


@pytest.fixture
def output_directory(tmp_path):
    template_path = tmp_path / "template.html"
    template_path.write_text(TEMPLATE)
    write_report(template_path, RESULTS, tmp_path / "report", columns=COLUMNS, image=np.zeros((8, 8, 3), np.uint8))
    return tmp_path / "report"


@pytest.fixture
def page(output_directory):
    return (output_directory / "report.html").read_text("utf-8")


def test_metrics_file_holds_the_results(output_directory):
    assert json.loads((output_directory / "metrics.json").read_text()) == RESULTS


def test_table_has_only_the_columns_with_scores(page):
    assert re.findall("<th>(.*?)</th>", page) == ["PSNR (dB)", "L1", "Time (ms)"]


def test_table_highlights_the_best_value_of_ranked_columns(page):
    assert re.findall('class="best">(.*?)<', page) == ["0.10", "30.0"]


def test_method_names_are_escaped(page):
    assert "&lt;a&gt;" in page


def test_images_are_embedded(page):
    assert 'src="data:image/webp;base64,' in page
