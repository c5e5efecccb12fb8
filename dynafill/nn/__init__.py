"""PyTorch building blocks that several tasks share. Images are `[B, C, H, W]`, with RGB in [0, 1]."""
