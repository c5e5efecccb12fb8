# From `carla-capture measure Town01.xodr`. Points are x, y in metres, in CARLA's axes.
lane_width_m: 4.0
shoulder_width_m: 0.3
sidewalk_width_m: 4.0
junction_radius_m: 11.14
corner_radius_m: 9.53
junctions:
  26: [156.08, -0.04]
  43: [336.9, -0.01]
  60: [336.7, 328.61]
  77: [90.37, -0.05]
  94: [336.78, 197.16]
  111: [336.87, 57.47]
  128: [90.4, 197.14]
  139: [336.82, 131.52]
  156: [90.39, 131.41]
  167: [156.01, 57.49]
  184: [90.38, 57.5]
  195: [90.42, 328.58]
streets:
- ends: [60, 43]
  corners:
  - [394.35, 328.61]
  - [394.39, 0.03]
- ends: [43, 26]
- ends: [26, 77]
- ends: [77, 195]
  corners:
  - [-0.03, -0.02]
  - [0.01, 328.53]
- ends: [156, 139]
- ends: [60, 195]
- ends: [184, 167]
- ends: [167, 111]
- ends: [128, 94]
- ends: [43, 111]
- ends: [139, 111]
- ends: [139, 94]
- ends: [60, 94]
- ends: [77, 184]
- ends: [156, 184]
- ends: [156, 128]
- ends: [195, 128]
- ends: [26, 167]
