"""Reads and writes single files: images, videos, text tables, trajectories, PLY and HDF5."""
