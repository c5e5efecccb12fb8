"""Starts, monitors and stops the two simulator servers, or attaches to running ones."""
