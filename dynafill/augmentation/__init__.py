"""Random transformations of training data, in NumPy. Seeded runs depend on the order of their random draws."""
