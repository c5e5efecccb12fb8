# The recipe of the included `fast-1`. fast.md has the commands.
model: fast
revision: 1
groups: 128 # many streets at once, for 3 GB of memory and as large a checkpoint
clip_frames: 24
learning_rate: 0.004
max_steps: 22000
precision: bf16
steps_per_check: 2000
validation_frames: 192
snapshots: true
