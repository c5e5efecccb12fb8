"""Operations on images, masks and depth maps in NumPy. Sizes are (height, width), and depth 0 is missing."""
