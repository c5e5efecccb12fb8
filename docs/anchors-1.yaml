# The recipe with which version 0.1.0 trained the included `anchors-1`.
model: anchors
max_steps: 18000
precision: bf16
steps_per_check: 6000
validation_frames: 96
