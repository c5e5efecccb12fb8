"""Evaluation of inpainting methods on paired frames, and its report."""
