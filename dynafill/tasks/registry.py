"""The tasks that can be trained, and lookups across their models. Importing it loads neither NumPy nor PyTorch."""

from dynafill.common.errors import DynaFillError
from dynafill.config.specs import ModelSpec, TaskSpec
from dynafill.tasks.depth_completion.registry import TASK as DEPTH_COMPLETION_TASK
from dynafill.tasks.inpainting.registry import TASK as INPAINTING_TASK
from dynafill.tasks.segmentation.registry import TASK as SEGMENTATION_TASK

TASKS: dict[str, TaskSpec] = {task.name: task for task in (INPAINTING_TASK, DEPTH_COMPLETION_TASK, SEGMENTATION_TASK)}
DEFAULT_TASK = INPAINTING_TASK

MODELS: dict[str, ModelSpec] = {name: spec for task in TASKS.values() for name, spec in task.models.items()}
BASELINE_MODELS = tuple(name for task in TASKS.values() for name in task.baseline_models)


def get_task(task_name: str) -> TaskSpec:
    """Return the task called `task_name`."""
    if task_name not in TASKS:
        raise DynaFillError(f"unknown task {task_name!r}: choose from {', '.join(TASKS)}")
    return TASKS[task_name]


def get_model_task(model_name: str) -> TaskSpec:
    """Return the task that has the model or baseline `model_name`."""
    for task in TASKS.values():
        if model_name in task.models or model_name in task.baseline_models:
            return task
    raise DynaFillError(f"unknown model {model_name!r}: choose from {', '.join(MODELS)}")
