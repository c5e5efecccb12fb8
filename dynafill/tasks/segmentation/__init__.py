"""Semantic segmentation into the 13 classes of a recording, which yields the masks of the objects to remove."""
