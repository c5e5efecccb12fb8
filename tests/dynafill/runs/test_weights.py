import msgspec
import pytest
import torch

from dynafill.common.errors import DynaFillError
from dynafill.runs.run_directory import INCLUDED_MODELS_DIRECTORY, WEIGHTS_FILE_NAME
from dynafill.runs.weights import load_network, read_model_metadata, write_weights
from dynafill.tasks.registry import TASKS

FORMAT_1_DIRECTORY = INCLUDED_MODELS_DIRECTORY / "fast"
TASK = TASKS["inpaint"]


@pytest.fixture(scope="module")
def weights():
    return load_network(FORMAT_1_DIRECTORY, TASK).state_dict()


@pytest.fixture(scope="module")
def metadata():
    return read_model_metadata(FORMAT_1_DIRECTORY)


def test_migrated_weights_survive_a_round_trip(weights, metadata, tmp_path):
    write_weights(weights, metadata, tmp_path)
    assert read_model_metadata(tmp_path) == metadata
    torch.testing.assert_close(load_network(tmp_path, TASK).state_dict(), weights, rtol=0, atol=0)


def test_directory_without_weights_is_rejected(tmp_path):
    with pytest.raises(DynaFillError, match="holds no trained model"):
        load_network(tmp_path, TASK)


def test_truncated_weights_are_rejected(tmp_path):
    (tmp_path / WEIGHTS_FILE_NAME).write_bytes((FORMAT_1_DIRECTORY / WEIGHTS_FILE_NAME).read_bytes()[:-1000])
    with pytest.raises(DynaFillError, match="damaged or truncated"):
        load_network(tmp_path, TASK)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"task": "segment"}, "trained for task 'segment', expected task 'inpaint'"),
        ({"model": "newer"}, "has model 'newer', expected one of fast"),
        ({"head": "newer"}, "has head 'newer', expected one of cspn"),
    ],
)
def test_weights_of_another_task_model_or_head_are_rejected(metadata, tmp_path, changes, expected_message):
    config = msgspec.structs.replace(metadata.config, **changes)
    write_weights({}, msgspec.structs.replace(metadata, config=config), tmp_path)
    with pytest.raises(DynaFillError, match=expected_message):
        load_network(tmp_path, TASK)
