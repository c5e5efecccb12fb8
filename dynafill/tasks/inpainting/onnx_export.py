"""Exports one step of a model as an ONNX graph, with the state among its inputs and outputs."""

import logging
import warnings

import torch
from onnxscript import optimizer
from torch import Tensor, nn

from dynafill.common.errors import DynaFillError
from dynafill.nn.frame import FrameBatch
from dynafill.tasks.inpainting.models.base import InpaintingModel, InpaintingState

INPUT_NAMES = ("rgb", "depth_m", "mask", "intrinsics", "current_from_previous")  # for the fields of `FrameBatch`
OUTPUT_NAMES = ("clean_rgb", "clean_depth_m")
OPSET_VERSION = 20
EXPORTER_LOGGER_NAMES = ("torch.onnx", "onnx_ir")


class ExportedStep(nn.Module):
    """Wraps `network`, so that it returns only the tensors that the graph outputs."""

    def __init__(self, network: InpaintingModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, frame: FrameBatch, state: InpaintingState) -> tuple[Tensor, ...]:
        """Return the clamped colors, the depth and the tensors of the next state, for `frame` and `state`."""
        output, next_state = self.network(frame, state)
        # The depth may be a tensor of the state too, and one tensor cannot have two output names.
        return output.rgb.clamp(0, 1), output.depth_m.clone(), *next_state


def export_onnx(network: InpaintingModel, height: int, width: int) -> bytes:
    """Return the serialized ONNX model of one step of `network`, for frames of `height` × `width` pixels."""
    if network.onnx_rejection_reason is not None:
        raise DynaFillError(network.onnx_rejection_reason)
    if height % network.stride or width % network.stride:
        raise DynaFillError(f"both sides of --size must be multiples of {network.stride}, got {width}x{height}")
    frame = FrameBatch(
        rgb=torch.zeros(1, 3, height, width),
        depth_m=torch.zeros(1, 1, height, width),
        mask=torch.zeros(1, 1, height, width, dtype=torch.bool),
        K=torch.eye(3)[None],
        current_from_previous=torch.eye(4)[None],
    )
    for name in EXPORTER_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.ERROR)
    torch.fx.config.do_not_emit_stack_traces = True  # They take a tenth of the time, and hold local paths.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            ExportedStep(network).cpu().eval(),
            (frame, network.create_empty_state(frame)),
            input_names=[*INPUT_NAMES, *(f"previous_{name}" for name in network.onnx_state_names)],
            output_names=[*OUTPUT_NAMES, *(f"next_{name}" for name in network.onnx_state_names)],
            opset_version=OPSET_VERSION,
            dynamo=True,
            optimize=False,  # Its pattern rewrites take a third of the export, and make ONNX Runtime no faster.
            verbose=False,
        )
        assert program is not None  # Only the legacy exporter, without `dynamo`, returns None.
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph:
        node.metadata_props.clear()  # They describe PyTorch's graph, which no runtime reads.
    return program.model_proto.SerializeToString()
