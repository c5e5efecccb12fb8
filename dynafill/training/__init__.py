"""The training loop and its data loading, for every task. `launch.py` starts and resumes runs."""
