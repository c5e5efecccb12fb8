import pytest

from dynafill.common.errors import DynaFillError
from dynafill.datasets.formats.dynafill.poses import read_pose_table


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffID, X, Y, Z, Roll, Pitch, Yaw\r\n\r\n0_7, 1.5, 2, 3, 4, 5, 6\r\n,,,,,,\r\n",
        "Poses\nid;x;y;z;roll;pitch;yaw\n0_7;1,5;2;3;4;5;6\n",
        ',yaw (deg),rotation_pitch,roll,z,y,x,"id",speed\n0,6,5,4,3,2,"1.5","00_007",9\n',
        "id\ttx\tty\ttz\troll\tpitch\tyaw\n0_7\t1.5\t2\t3\t4\t5\t6",
    ],
    ids=["windows", "decimal comma", "reordered", "by position"],
)
def test_every_dialect_gives_the_same_pose(tmp_path, text):
    (tmp_path / "poses.csv").write_bytes(text.encode())
    poses = read_pose_table(tmp_path / "poses.csv")
    assert list(poses) == [(0, 7)]
    assert poses[0, 7].tolist() == [1.5, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("0_7,1,2,3,4,5,6", "no header"),
        ("id,tx,ty,tz,pitch,yaw,roll\n0_7,1,2,3,4,5,6", "needs the columns"),
        ("id,x,y,z,roll_rad,pitch_rad,yaw_rad\n0_7,1,2,3,4,5,6", "meters and degrees"),
        ("id,x,y,z,roll,pitch,yaw\n0_7,1,5,2,3,4,5,6", "line 2 has 8 values"),
        ("id,x,y,z,roll,pitch,yaw\n0_7,1,2,3,nan,5,6", "line 2: roll is 'nan'"),
        ("id;x;y;z;roll;pitch;yaw\n0_7;1.234;2,5;3;4;5;6", "x is '1.234'"),
        ("id,x,y,z,roll,pitch,yaw\n0_7,1,2,3,4,5,6\n0_7,2,2,3,4,5,6", "line 3 gives 0_7 a second"),
    ],
    ids=["no header", "column order", "radians", "extra value", "nan", "mixed decimals", "duplicate"],
)
def test_ambiguous_table_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "poses.csv").write_text(text)
    with pytest.raises(DynaFillError, match=expected_message):
        read_pose_table(tmp_path / "poses.csv")
