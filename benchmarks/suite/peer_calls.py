"""The peers of DynaFill's Python calls. Each function returns the duration of each call in milliseconds."""

import numpy as np

from common import time_calls
from suite import files, peer_methods
from suite.sampling import estimate_durations


def time_exported_files() -> list[float]:
    """Time reading the images that `PairedDataset` reads from PNG and .npy files, in random order."""
    dataset_names = [name for name in files.DATASET_NAMES if name != "static/semantics"]
    frame_names = np.random.default_rng(0).permutation(files.list_exported_frames())
    return time_calls(lambda frame_name: files.read_exported_frame(frame_name, dataset_names), frame_names)


def time_released_inpainter() -> list[float]:
    """Time the released DynaFill on the frames of the recording."""
    inpaint_frame = peer_methods.load_released_inpainter()
    return estimate_durations(inpaint_frame, files.read_frames_with_h5py(), files.count_frames())


def time_transformers_segmenter() -> list[float]:
    """Time transformers' DETR and SAM 2.1. SAM runs only on frames with traffic, so every frame is measured."""
    images = (frame.rgb for frame in files.read_paired_frames(files.SEGMENTATION_FRAME_STEP))
    return time_calls(peer_methods.load_transformers_segmenter(), images)


def time_nlspn() -> list[float]:
    """Time the released NLSPN on sparse depth with its image."""
    complete_depth = peer_methods.load_released_nlspn()
    frame_count = files.count_frames(files.DEPTH_FRAME_STEP)
    return estimate_durations(lambda inputs: complete_depth(*inputs), files.read_depth_completion_inputs(), frame_count)


def time_dino_search() -> list[float]:
    """Time VLAD of transformers' DINOv2 on the queries, and an exact search among one random vector for each frame."""
    import torch

    from dynafill.nn.pretrained import DINO_FEATURE_CHANNELS

    encode_image = peer_methods.load_dino_encoder()
    vocabulary = torch.randn(peer_methods.VLAD_WORD_COUNT, DINO_FEATURE_CHANNELS)
    database = torch.randn(files.count_frames(), vocabulary.numel())
    images = (frame.rgb for frame in files.read_paired_frames(files.QUERY_FRAME_STEP))
    return time_calls(
        lambda rgb: (database @ peer_methods.compute_vlad(encode_image(rgb), vocabulary)).argmax(), images
    )
