import pytest

from carla_capture.townsim.errors import TownsimError
from carla_capture.townsim.faults.schedule import FaultSchedule, FaultType, parse_fault


def poll_fault(schedule, fault_type, tick_count, camera_name="rgb"):
    """Return whether the fault is triggered at each of the next `tick_count` ticks."""
    results = []
    for _ in range(tick_count):
        schedule.tick_count += 1
        results.append(schedule.is_triggered(fault_type, camera_name))
    return results


def test_fault_without_start_is_always_triggered():
    assert poll_fault(FaultSchedule([parse_fault("drop")]), FaultType.DROPPED_IMAGE, 3) == [True, True, True]


def test_transient_fault_is_triggered_once_for_its_camera():
    schedule = FaultSchedule([parse_fault("drop:depth@2")])
    assert poll_fault(schedule, FaultType.DROPPED_IMAGE, 3, "depth") == [False, True, False]


def test_persistent_fault_lasts_until_next_map_load():
    schedule = FaultSchedule([parse_fault("drift@2")])
    assert poll_fault(schedule, FaultType.DRIFT, 3) == [False, True, True]
    schedule.load_count += 1
    assert not schedule.is_triggered(FaultType.DRIFT)


@pytest.mark.parametrize("spec", ["explode", "drop:lidar", "drop@-1"])
def test_parse_fault_rejects_invalid_spec(spec):
    with pytest.raises(TownsimError, match="--fault takes NAME"):
        parse_fault(spec)
