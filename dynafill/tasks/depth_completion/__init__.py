"""Depth completion: dense depth from sparse measurements and, for most models, an RGB image."""
