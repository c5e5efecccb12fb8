# The recipe of the included `fast`. fast.md has the commands.
model: fast
init: fast-1
revision: 2
panorama_fraction: 0.35
groups: 96
clip_frames: 24
learning_rate: 0.0012
max_steps: 17000
steps_per_check: 2000
validation_frames: 96
patience: 100
snapshots: true
