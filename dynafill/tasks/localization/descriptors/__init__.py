"""Global image descriptors. Each is a module here and an entry in `registry.DESCRIPTORS`."""
