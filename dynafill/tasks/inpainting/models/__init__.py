"""The inpainting models. Each directory has a `network.py` and an `objective.py`, which `registry.py` lists."""
