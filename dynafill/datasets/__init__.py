"""Readers of frame sequences, recorded pairs and depth datasets, in NumPy. `registry` lists the supported formats."""
