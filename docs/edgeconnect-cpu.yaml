# edgeconnect at a quarter of its width, for minutes of a CPU.
model: edgeconnect
width: 16
edge_weight: 100
residual: true
crops: [[96, 128], [80, 160]]
colours: tones
batch_size: 4
learning_rate: 0.002
schedule: linear
steps_per_check: 500
validation_frames: 48
