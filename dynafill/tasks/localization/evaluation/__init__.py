"""Scores, figures and the report of a localization run."""
