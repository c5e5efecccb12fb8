"""Decoding instance codes, and matching them to actors."""

import numpy as np

from carla_capture.client.sensors.instance_segmentation import decode_instance_codes, resolve_instance_ids
from dynafill.recording.labels import VEHICLE
from dynafill.recording.poses import compute_carla_intrinsics
from dynafill.recording.schema import ACTOR_DTYPE, WorldView

FIRST_PARKED_ID = 2**63 + 1
SECOND_PARKED_ID = 2**63 + 2


def resolve_row(codes, classes, y_m_by_actor_id):
    """Return the ids of 8 pixels that are 1 m wide at their depth of 4 m, among boxes that are 2 m wide."""
    actors = np.zeros(len(y_m_by_actor_id), ACTOR_DTYPE)
    for row, (actor_id, y_m) in zip(actors, y_m_by_actor_id.items()):
        row["id"] = actor_id
        row["pose"] = (5, y_m, 0, 0, 0, 0)
        row["box"] = (0, 0, 0, 1, 1, 1)
    semantics = np.array([classes], np.uint8)
    codes = np.array([codes], np.uint16)
    view = WorldView(None, np.full((1, 8), 4.0), semantics, semantics, np.zeros(6), np.zeros(6), instances=codes)
    return resolve_instance_ids(view, actors, compute_carla_intrinsics(8, 1, 90)).instances[0].tolist()


def test_green_is_the_low_byte_and_blue_the_high_byte():
    assert decode_instance_codes(np.array([[[0x12, 0x34, 14, 255]]], np.uint8)).tolist() == [[0x1234]]


def test_code_decides_between_overlapping_boxes_even_after_16_bits_overflow():
    ids = resolve_row([9, 9, 9, 8, 7, 9, 9, 9], [0, 0, 0, VEHICLE, VEHICLE, 0, 0, 0], {7: 0, 0x10008: 0})
    assert ids == [0, 0, 0, 0x10008, 7, 0, 0, 0]


def test_parked_vehicles_with_one_code_are_separated_by_their_boxes():
    ids = resolve_row([5] * 8, [VEHICLE] * 4 + [0] * 3 + [VEHICLE], {FIRST_PARKED_ID: -3, SECOND_PARKED_ID: -1})
    assert ids == [FIRST_PARKED_ID, FIRST_PARKED_ID, SECOND_PARKED_ID, SECOND_PARKED_ID, 0, 0, 0, 0]


def test_parked_vehicle_is_not_taken_for_a_distant_actor_with_the_same_code():
    ids = resolve_row([7] * 8, [VEHICLE] + [0] * 6 + [VEHICLE], {FIRST_PARKED_ID: -3, 7: 3})
    assert ids == [FIRST_PARKED_ID, 0, 0, 0, 0, 0, 0, 7]
