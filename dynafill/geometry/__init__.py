"""Camera geometry in NumPy. Camera axes are optical: x right, y down, z forward. Sizes are (height, width)."""
