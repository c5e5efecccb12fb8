"""Checks of one frame pair, and of a whole recording."""
