"""The camera axes and directions in which other programs store poses. `--help` imports this, so it loads no NumPy."""

# The rotation stored_from_optical of each name. Its columns are the optical x, y and z axes in the stored axes.
CAMERA_AXES = {
    "opencv": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),  # x right, y down, z forward
    "opengl": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),  # x right, y up, z backward; also Blender, NeRF and ARKit
    "ros": ((0, 0, 1), (-1, 0, 0), (0, -1, 0)),  # x forward, y left, z up: a body frame of REP 103
}
INVERSE_SUFFIX = "-inverse"  # marks world-to-camera poses
DEFAULT_POSE_CONVENTION = "opencv"
POSE_CONVENTIONS = (*CAMERA_AXES, *(name + INVERSE_SUFFIX for name in CAMERA_AXES))
