"""Reading, interpolating and formatting trajectories."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from scipy.spatial.transform import Rotation

from dynafill.common.errors import DynaFillError
from dynafill.io.trajectories import format_tum_pose, interpolate_poses, read_trajectory
from dynafill.recording.poses import world_from_camera
from tests.support.strategies import DETERMINISTIC_SETTINGS, POSES

QUARTER_TURN = " ".join(map(str, Rotation.from_euler("z", 90, degrees=True).as_quat()))
TUM_LINES = ["# time and pose", "5.0 0 0 0 0 0 0 1", f"5.2 4 0 0 {QUARTER_TURN}", "", f"7 4 0 0 {QUARTER_TURN}"]
TUM_TEXTS = {
    "plain": "\n".join(TUM_LINES),
    "spreadsheet": "\ufeff" + "\r\n".join(line.replace(" ", ",") + "," for line in TUM_LINES),
}


@pytest.fixture(params=TUM_TEXTS)
def interpolate_pose(request, tmp_path):
    """A function that returns the pose of the example trajectory at `time_s`."""
    path = tmp_path / "poses.txt"
    path.write_bytes(TUM_TEXTS[request.param].encode())
    trajectory = read_trajectory(path)
    return lambda time_s: interpolate_poses(trajectory.times, trajectory.poses, np.array([time_s]))[0]


def test_pose_between_two_lines_is_interpolated(interpolate_pose):
    pose = interpolate_pose(5.05)
    assert pose[0, 3] == pytest.approx(1)
    assert Rotation.from_matrix(pose[:3, :3]).as_rotvec(degrees=True) == pytest.approx([0, 0, 22.5])


@pytest.mark.parametrize("time_s", [4, 6], ids=["before the start", "in a gap"])
def test_uncovered_time_has_no_pose(interpolate_pose, time_s):
    assert interpolate_pose(time_s) is None


def test_time_just_after_the_end_gets_the_last_pose(interpolate_pose):
    assert interpolate_pose(7.01)[0, 3] == 4


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("0.0 0,5 0 0 0 0 0 1", "line 1 has 9 numbers"),
        ("0 0 0 0 0 0 0 1\n1 0 O 0 0 0 0 1", "line 2: 'O' is not a number"),
        ("#N/A 0 0 0 0 1 0 0 0 0 1 0\n1 0 0 0 0 1 0 0 0 0 1 0", "line 1: '#N/A' is not a number"),
        ("t x y z q0 q1 q2 q3\n0 0 0 0 1 0 0 0", "name the columns"),
        ("t,x [ft],y [ft],z [ft],qx,qy,qz,qw\n0,0,0,0,0,0,0,1", "positions in 'ft'"),
        ("1 0 0 0 0 1 0 0 0 0 1 0 3 4 5 1", "4×4 matrix, row by row"),
        ("1 0 0 0\n0 1 0 0\n0 0 1 0", "3 lines of 4 numbers"),
        ("0 0 0 0 10 20 30 0", "no proper rotation"),
        ("1 0 0 0 0 -1 0 0 0 0 1 0", "right-handed"),
        ("# nothing", "no rows"),
    ],
)
def test_invalid_trajectory_is_rejected_with_its_cause(tmp_path, text, expected_message):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(DynaFillError, match=expected_message):
        read_trajectory(tmp_path / "poses.txt")


@DETERMINISTIC_SETTINGS
@given(POSES)
def test_pose_survives_a_round_trip_through_a_tum_file(pose):
    matrix = world_from_camera(pose)
    with TemporaryDirectory() as directory:
        path = Path(directory, "poses.txt")
        path.write_text(format_tum_pose(0, matrix))
        assert np.allclose(read_trajectory(path).poses[0], matrix, atol=1e-6)


def test_utm_position_survives_a_round_trip_through_a_tum_file(tmp_path):
    pose = np.eye(4)
    pose[:3, 3] = (456_789.0123, 5_428_765.0171, 112.5)
    (tmp_path / "poses.txt").write_text(format_tum_pose(0, pose))
    assert np.array_equal(read_trajectory(tmp_path / "poses.txt").poses[0], pose)


# The pose at the position (1.5, 2, 3) with the quaternion x = 0.6, w = 0.8, at the time 7.25 where there is one.
EXAMPLE_POSE = np.array([[1, 0, 0, 1.5], [0, 0.28, -0.96, 2], [0, 0.96, 0.28, 3], [0, 0, 0, 1]])
MATRIX_LINES = [" ".join(map(str, row)) for row in EXAMPLE_POSE]
ROS_POSE_NAMES = [f"field.pose.position.{axis}" for axis in "xyz"] + [
    f"field.pose.orientation.{axis}" for axis in "xyzw"
]
UNTIMED_TEXTS = {
    "Replica": " ".join(MATRIX_LINES),
    "a line for each row": "\n".join(MATRIX_LINES),
    "Redwood": "\n".join(["0 0 1", *MATRIX_LINES]),
    "header without a time": ",x,y,z,qx,qy,qz,qw\n0,1.5,2,3,0.6,0,0,0.8",
}
TIMED_TEXTS = {
    "time and matrix": " ".join(["7.25", *MATRIX_LINES]),
    "EuRoC": "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], "
    "v_RS_R_x [m s^-1]\n7250000000,1.5,2,3,0.8,0.6,0,0,9",
    "rostopic": ",".join(["%time,field.header.seq,field.header.stamp,field.header.frame_id", *ROS_POSE_NAMES])
    + "\n7.5,1,7.25,,1.5,2,3,0.6,0,0,0.8",
    "ros2 topic": "7,250000000,map,1.5,2,3,0.6,0,0,0.8",
    "scalar first in a comment": "# format: time x y z qw qx qy qz\n7.25 1.5 2 3 0.8 0.6 0 0",
    "millimeters": "t (s) x (mm) y (mm) z (mm) qx qy qz qw\n7.25 1500 2000 3000 0.6 0 0 0.8",
    "decimal commas": "Export 2\n\nqw;qx;qy;qz;x;y;z;time\n0,8;0,6;0;0;1,5;2;3;7,25",
}


@pytest.mark.parametrize("name", UNTIMED_TEXTS | TIMED_TEXTS)
def test_each_format_gives_the_same_pose(tmp_path, name):
    (tmp_path / "poses.txt").write_text((UNTIMED_TEXTS | TIMED_TEXTS)[name])
    trajectory = read_trajectory(tmp_path / "poses.txt")
    np.testing.assert_allclose(trajectory.poses, [EXAMPLE_POSE], atol=1e-12)
    if name in TIMED_TEXTS:
        assert trajectory.times / (trajectory.time_units_per_second or 1) == [7.25]
    else:
        assert trajectory.times is None
