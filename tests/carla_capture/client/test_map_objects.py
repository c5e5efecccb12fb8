"""Which objects of a map a server can hide. The names have the forms that CARLA's ObjectRegister gives them."""

import pytest

from carla_capture.client.map_objects import VEHICLE_TAG_NAMES, MapObject, select_objects

TAG_NAMES_BY_OBJECT = {
    "Sedan_2_SM_0": "CAR",
    "Sedan_2_SM_1": "UNLABELLED",
    "Scooter_SKM_0": "MOTORCYCLE",
    "BP_House_1_SM_0": "BUILDING",
    "BP_House_1_SM_1": "BICYCLE",
    "InstancedFoliageActor_0_Inst_7_0": "BICYCLE",
    "InstancedFoliageActor_0_Inst_8_0": "VEGETATION",
}


@pytest.mark.parametrize(
    ("release", "expected_unremovable_names"),
    [((0, 9, 16), ["BP_House_1_SM_1", "InstancedFoliageActor_0_Inst_7_0"]), ((0, 9, 15), ["BP_House_1_SM_1"])],
)
def test_instanced_vehicles_and_parts_of_other_actors_are_unremovable(release, expected_unremovable_names):
    objects = [MapObject(0, name, tag_name, box=None) for name, tag_name in TAG_NAMES_BY_OBJECT.items()]
    selection = select_objects(objects, VEHICLE_TAG_NAMES, release)
    assert [item.name for item in selection.unremovable] == expected_unremovable_names
    assert [item.name for item in selection.removable[:2]] == ["Sedan_2_SM_0", "Scooter_SKM_0"]
