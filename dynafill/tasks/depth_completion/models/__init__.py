"""The depth completion networks. Each module has a backbone, and a builder that `registry.MODELS` names."""
