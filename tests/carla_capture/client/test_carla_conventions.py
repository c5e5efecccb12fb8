"""The recording format's poses and tags, compared with those of CARLA's client."""

import carla
import numpy as np
import pytest

from carla_capture.client.conversions import convert_pose_to_transform
from dynafill.recording.labels import Tag, compute_dynamic_mask, convert_tags_to_classes
from dynafill.recording.poses import convert_pose_to_matrix, world_from_camera


def test_pose_matrix_equals_carlas():
    for pose in np.random.default_rng(0).uniform(-1, 1, (200, 6)) * (300, 300, 10, 180, 89, 180):
        expected = np.array(convert_pose_to_transform(pose).get_matrix())
        assert convert_pose_to_matrix(pose) == pytest.approx(expected, abs=1e-4)


def test_optical_axes_point_right_down_forward():
    pose = np.array([1, 2, 3, 10, 20, 30.0])
    transform = convert_pose_to_transform(pose)
    down_vector = transform.get_up_vector() * -1
    columns = (transform.get_right_vector(), down_vector, transform.get_forward_vector(), transform.location)
    expected = np.array([(vector.x, -vector.y, vector.z) for vector in columns]).T
    assert world_from_camera(pose)[:3] == pytest.approx(expected, abs=1e-6)


def test_masked_tags_are_carlas_traffic_labels():
    label_names = ("Pedestrians", "Rider", "Car", "Truck", "Bus", "Train", "Motorcycle", "Bicycle")
    masked_tags = np.flatnonzero(compute_dynamic_mask(convert_tags_to_classes(np.arange(256))))
    assert masked_tags.tolist() == sorted(int(getattr(carla.CityObjectLabel, name)) for name in label_names)


@pytest.mark.parametrize(
    ("label_name", "tag"),
    [("Roads", Tag.ROAD), ("Sky", Tag.SKY), ("RoadLines", Tag.ROAD_LINE), ("GuardRail", Tag.GUARD_RAIL)],
)
def test_tag_value_equals_carlas_label(label_name, tag):
    assert int(getattr(carla.CityObjectLabel, label_name)) == tag
