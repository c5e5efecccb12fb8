"""Spatial propagation: heads that refine the depth of any network by passing it between neighboring pixels."""
