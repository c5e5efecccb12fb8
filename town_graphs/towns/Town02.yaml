# From `carla-capture measure Town02.xodr`. Points are x, y in metres, in CARLA's axes.
lane_width_m: 4.0
shoulder_width_m: 0.3
sidewalk_width_m: 4.0
junction_radius_m: 7.72
corner_radius_m: 10.17
junctions:
  20: [191.7, 238.96]
  55: [43.85, 238.87]
  90: [134.11, 238.92]
  125: [43.85, 189.57]
  160: [191.69, 189.64]
  195: [43.86, 304.53]
  230: [-5.45, 189.55]
  265: [134.16, 189.61]
streets:
- ends: [195, 230]
  corners:
  - [-5.35, 304.57]
- ends: [230, 160]
  corners:
  - [-5.34, 107.59]
  - [191.75, 107.41]
- ends: [230, 125]
- ends: [125, 265]
- ends: [160, 265]
- ends: [195, 55]
- ends: [125, 55]
- ends: [265, 90]
- ends: [90, 20]
- ends: [55, 90]
- ends: [195, 20]
  corners:
  - [191.66, 304.49]
- ends: [160, 20]
