"""Faults that `carla-capture serve --fault` injects, to test how a capture handles them."""
