"""The commands. Each imports NumPy and PyTorch only once it runs, so that --help and option errors are fast."""
