"""Rewrites OpenDRIVE maps into the subset of the standard that CARLA's client reads correctly."""
