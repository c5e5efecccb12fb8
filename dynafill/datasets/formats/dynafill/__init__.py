"""The layout of the published DynaFill dataset, which `carla-capture import` reads and `export` writes."""
