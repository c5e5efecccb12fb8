"""RGB-D inpainting (Bešić and Valada, "Dynamic Object Removal and Spatio-Temporal RGB-D Inpainting", section III).

Image tensors are [B, C, H, W]. RGB is in [0, 1], a depth of 0 means no measurement, and a mask is true on the pixels
to remove. The hole is the mask dilated by one pixel. Cameras follow OpenCV: x right, y down, z forward, with the center
of pixel i at coordinate i.
"""
