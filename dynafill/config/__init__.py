"""The training configuration, and the types of the registry entries. Nothing here loads NumPy or PyTorch."""
