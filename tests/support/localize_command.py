"""The arguments and the outputs of `dynafill-localize` in its tests."""

import csv
import json
from pathlib import Path

COMMAND = "dynafill-localize"
DENSE_VLAD = ("--descriptor", "densevlad")
DATABASE = ("--database", "database é")
QUERIES = ("--queries", "queries")
SMALL_INPUTS = (*DATABASE, *QUERIES, *DENSE_VLAD)


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_scores(output_directory):
    return json.loads(Path(output_directory, "metrics.json").read_text())["methods"]
