# The settings of depth_models.sh and nl3a_ablations.sh.
# A short run learns most from small crops at depth edges, which hold nearly all of the squared error.
sensor: beams:64
colours: tones
crops: [[32, 32]]
crop_placement: edges
crops_per_frame: 4
batch_size: 16
micro_batch: 16
losses: {rmse: 1, l1: 0.3}
precision: fp32
steps_per_check: 1000000 # never reached, so that validation runs only at the end
validation_frames: 2
