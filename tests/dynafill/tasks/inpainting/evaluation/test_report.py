import base64
import io
import re

import pytest
from PIL import Image


@pytest.fixture(scope="module")
def page(trained_run):
    return (trained_run / "eval/report.html").read_text("utf-8")


def test_report_embeds_its_images_and_animations(page):
    encoded_images = [url.split(",")[1] for url in re.findall('src="(.*?)"', page)]
    images = [Image.open(io.BytesIO(base64.b64decode(encoded))) for encoded in encoded_images]
    assert len(images) >= 5
    assert images[0].n_frames > 5
    assert "href=" not in page


def test_report_escapes_file_names(page):
    assert "&lt;i&gt;.h5" in page
    assert "<i>" not in page


def test_report_names_the_option_for_an_omitted_metric(page):
    assert "add --metrics fid" in page


def test_report_directory_has_figures_and_point_clouds(trained_run):
    file_names = {path.name for path in (trained_run / "eval").iterdir()}
    assert file_names >= {"examples.png", "clouds.png", "before.ply", "after.ply"}
