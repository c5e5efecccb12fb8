import pytest

from dynafill.runs.weights import build_network
from dynafill.tasks.config_loading import load_training_config
from dynafill.tasks.depth_completion.objective import DepthObjective
from dynafill.tasks.depth_completion.recipes import RECIPES
from dynafill.tasks.depth_completion.registry import MODELS
from dynafill.training.state import TrainingState

RESNET_34_STAGE_PARAMETER_COUNT = 21_275_136


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_loads_as_a_depth_config(name):
    assert load_training_config(None, {"recipe": name}).task == "depth"


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_has_no_prefill(name):
    assert load_training_config(None, {"recipe": name}).prefill == "none"


def test_recipe_learning_rate_decays_in_steps():
    config = load_training_config(None, {"recipe": "nl3a-nyu", "max_steps": 1000})
    rates = [TrainingState(step).compute_learning_rate(config, DepthObjective.stages) for step in (499, 500, 750)]
    assert rates == pytest.approx([1e-3, 2e-4, 4e-5])


def test_nl3a_recipe_builds_the_published_network():
    network = build_network(MODELS["nl3a"], load_training_config(None, {"recipe": "nl3a-kitti"}))
    stages = network.backbone.body.down[:4]
    assert sum(parameter.numel() for parameter in stages.parameters()) == RESNET_34_STAGE_PARAMETER_COUNT
    assert network.head.step_count == 18
    assert network.head.factor.item() == 8
