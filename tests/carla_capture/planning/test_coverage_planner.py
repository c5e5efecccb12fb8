from collections import defaultdict

import numpy as np
import pytest

from carla_capture.config import WEATHERS, CaptureConfig
from carla_capture.errors import CaptureError
from carla_capture.planning.coverage_planner import MAX_ATTEMPTS, CoveragePlanner
from carla_capture.planning.shards import create_shard_config
from tests.support.maps import load_town


def create_shard_planners(town_name, config, shard_count):
    configs = [create_shard_config(config, number, shard_count) for number in range(1, shard_count + 1)]
    return [CoveragePlanner(load_town(town_name), shard_config) for shard_config in configs]


@pytest.fixture
def planner():
    return CoveragePlanner(load_town("random:3"), CaptureConfig())


def test_failed_cells_are_deferred(planner):
    failed_route, failed_cell_indices = planner.plan_next_drive()
    planner.record_attempt(failed_cell_indices)
    next_route, _ = planner.plan_next_drive()
    assert np.linalg.norm(next_route.points[0] - failed_route.points[0]) > 15


def test_failed_cells_are_skipped_after_max_attempts(planner):
    failed_route, failed_cell_indices = planner.plan_next_drive()
    planner.record_attempt(failed_cell_indices)
    planner.is_covered[:] = True
    planner.is_covered[failed_cell_indices] = False
    for _ in range(MAX_ATTEMPTS - 1):
        route, cell_indices = planner.plan_next_drive()
        assert np.array_equal(route.points[0], failed_route.points[0])
        planner.record_attempt(cell_indices)
    assert not planner.is_pending.any()
    assert planner.missed_street_names


@pytest.mark.parametrize("shard_count", [3, 13])
def test_shards_give_each_cell_each_weather_once(shard_count):
    planners = create_shard_planners("random:3", CaptureConfig(passes=len(WEATHERS)), shard_count)
    weathers_by_cell = defaultdict(list)
    for planner in planners:
        while True:
            for cell_index in np.flatnonzero(planner.is_pending):
                weathers_by_cell[cell_index].append(planner.get_required_weather(cell_index))
            if not planner.has_next_pass:
                break
            planner.begin_pass(planner.pass_index + 1)
    assert len(weathers_by_cell) == len(planners[0].grid)
    assert all(sorted(weathers) == sorted(WEATHERS) for weathers in weathers_by_cell.values())


def test_shards_with_pair_limit_start_in_different_weathers():
    weathers = set()
    for planner in create_shard_planners("Town02", CaptureConfig(pairs=10_000), shard_count=4):
        _, start_cell_indices = planner.plan_next_drive()
        weathers.add(planner.get_required_weather(start_cell_indices[0]))
    assert len(weathers) == 4


def test_planner_rejects_too_many_shards():
    with pytest.raises(CaptureError, match="too small for 1000 shards"):
        CoveragePlanner(load_town("random:3"), create_shard_config(CaptureConfig(), 1, 1000))
