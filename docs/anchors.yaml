# The recipe of the included `anchors`. depth.md has the command.
model: anchors
init: anchors-1
losses: {relative_rmse: 10, relative_l1: 1}
batch_size: 6
learning_rate: 0.0015
max_steps: 4000
steps_per_check: 1000
validation_frames: 48
snapshots: true
