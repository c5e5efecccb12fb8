"""Captures paired RGB-D frames from two synchronous simulators: one with traffic, and one without."""
