"""Run directories: their manifest, their weights, and the migration of older formats."""
