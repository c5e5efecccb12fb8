import pytest

from carla_capture.config import CaptureConfig
from carla_capture.planning.shards import create_shard_config, get_default_file_name, parse_shard


@pytest.fixture(scope="module")
def shard_configs():
    """Shards 0/5 to 4/5 of a capture of two towns."""
    config = CaptureConfig(town="A,B", pairs=1001)
    return [create_shard_config(config, *parse_shard(f"{number}/5")) for number in range(5)]


def test_towns_are_assigned_round_robin(shard_configs):
    assignments = [(config.town, config.shard.number_in_town, config.shard.total_in_town) for config in shard_configs]
    assert assignments == [("A", 3, 3), ("A", 1, 3), ("B", 1, 2), ("A", 2, 3), ("B", 2, 2)]


def test_pair_limits_add_up(shard_configs):
    assert sum(config.pairs for config in shard_configs) == 1001


def test_default_file_name_includes_shard_number(shard_configs):
    assert get_default_file_name(shard_configs[0]) == "a-5of5.h5"
