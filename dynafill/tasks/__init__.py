"""One package for each task. `registry.py` lists the tasks that can be trained."""
