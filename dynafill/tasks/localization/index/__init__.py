"""The index of a database: its preprocessed frames and their descriptor vectors, in HDF5 files."""
