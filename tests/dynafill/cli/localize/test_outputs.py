"""The matches, the scores and the report of `dynafill-localize` for directories of images."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import run_command
from tests.support.localization import write_image_directory
from tests.support.localize_command import COMMAND, DATABASE, DENSE_VLAD, SMALL_INPUTS, read_csv, read_scores

pytestmark = pytest.mark.usefixtures("working_directory", "blank_plots")


def test_command_prints_the_tables_of_the_report(small_index):
    stdout = run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    page = Path("out/report.html").read_text()
    title = "Retrieval, in per cent of 6 queries among 6 frames"
    assert title in page
    headings, cells, *_ = stdout.partition(f"{title}:\n")[2].splitlines()
    assert headings.split() == re.findall("<th>(.*?)</th>", page)
    assert cells.split()[2:] == re.findall(r"<td>([\d.]+)</td>", page)


def test_sequence_corrects_a_query_that_resembles_another_place(small_index):
    paths = sorted(Path("database é").iterdir())
    images = {path.name: np.array(Image.open(path)) for path in paths}
    images["20.png"][:70] = images["50.png"][:70]
    write_image_directory("traversal", images)
    arguments = (COMMAND, *DATABASE, "--queries", "traversal", *DENSE_VLAD, "--top", 1, "--out", "out")
    run_command(*arguments)
    assert read_csv("out/matches.csv")[2]["match"] == "50.png"
    assert "as a sequence" in run_command(*arguments, "--sequence")
    assert [row["match"] for row in read_csv("out/matches.csv")] == list(images)


def test_frames_without_poses_are_scored_by_number(small_index):
    stdout = run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    assert "same number" in stdout
    assert not Path("out/poses.csv").exists()


def test_matches_csv_escapes_spreadsheet_formulas(small_index):
    run_command(COMMAND, *SMALL_INPUTS, "--out", "out", "--top", 1)
    rows = [(match["query"], match["rank"], match["match"]) for match in read_csv("out/matches.csv")]
    assert rows[:2] == [("'=<b>0.JPG", "1", "0.png"), ("'=<b>10.JPG", "1", "10.png")]


def test_report_escapes_file_names(small_inputs_directory):
    page = (small_inputs_directory / "out" / "report.html").read_text()
    assert "<b>" not in page
    assert "=&lt;b&gt;0.JPG" in page


def test_query_outside_the_database_is_not_scored(small_inputs):
    Path("database é/0.png").unlink()
    assert "1 of 6 queries lie outside" in run_command(COMMAND, *SMALL_INPUTS, "--out", "out")
    assert read_scores("out")["densevlad, none"]["top1"] == 100
