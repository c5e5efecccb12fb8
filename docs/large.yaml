# Settings equivalent to the second run of the included `large`. large.md has the command.
init: large
groups: 32
panorama_fraction: 0.4
learning_rate: 0.001
max_steps: 14280
steps_per_check: 14280
validation_frames: 40
snapshots: true
cache_gb: 40
