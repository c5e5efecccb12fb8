"""Summarizes, previews, converts and merges recordings. Nothing here requires the carla package."""
