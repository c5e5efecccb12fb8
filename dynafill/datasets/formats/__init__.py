"""One module for each layout of files. `base.FormatSpec` describes what a module provides."""
