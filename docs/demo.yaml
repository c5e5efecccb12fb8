# The demo's captures are short, so their sequences are too: all eight weathers appear within 400 frames.
sequence_frames: 50
