# `paper`, cut down until two CPU cores can train it.
model: paper
width: 16
residual: true
adversarial_weight: 0.002 # at the paper's 1, and even at 0.01, the discriminator degrades a run this short
size: 128
crops: [[64, 128], [96, 80]]
sampling: traffic
batch_size: 4
groups: 16
learning_rate: 0.001
max_steps: 6000
schedule: linear
steps_per_check: 600
validation_frames: 192
