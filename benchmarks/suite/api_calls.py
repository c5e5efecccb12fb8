"""DynaFill's public Python calls. Each function returns the duration of each call in milliseconds."""

import numpy as np

from common import time_calls
from suite import files


def time_paired_dataset() -> list[float]:
    """Time reading every pair of the recording, in random order."""
    dataset = files.open_paired_dataset()
    frame_indices = np.random.default_rng(0).permutation(len(dataset))
    return time_calls(dataset.__getitem__, frame_indices)


def time_inpainter() -> list[float]:
    """Time `Inpainter.step` with depth and poses."""
    from dynafill import Inpainter

    inpainter = Inpainter.load("fast", files.open_paired_dataset().intrinsics)
    return time_calls(
        lambda frame: inpainter.step(frame.rgb, frame.mask, frame.depth_m, frame.world_from_camera),
        files.read_paired_frames(),
    )


def time_segmenter() -> list[float]:
    """Time `Segmenter.mask`."""
    from dynafill import Segmenter

    segmenter = Segmenter.load()
    images = (frame.rgb for frame in files.read_paired_frames(files.SEGMENTATION_FRAME_STEP))
    return time_calls(segmenter.mask, images)


def time_completer() -> list[float]:
    """Time `Completer.complete` with an image."""
    from dynafill import Completer

    completer = Completer.load()
    return time_calls(lambda inputs: completer.complete(*inputs), files.read_depth_completion_inputs())


def time_localizer() -> list[float]:
    """Time `Localizer.locate` in the index of the static frames."""
    from dynafill import Localizer

    localizer = Localizer.load(files.LOCALIZATION_DIRECTORY / "index")
    images = (frame.rgb for frame in files.read_paired_frames(files.QUERY_FRAME_STEP))
    return time_calls(localizer.locate, images)
