"""The peers of the `dynafill-*` commands. One that omits part of its input returns the seconds that it has saved."""

from __future__ import annotations

import sys
from itertools import batched, cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from suite import files, peer_methods
from suite.files import PEER_OUTPUT_DIRECTORY, FrameImages
from suite.sampling import estimate_omitted_time_s

if TYPE_CHECKING:
    from dynafill.datasets.paired_frames import PairedFrame

TELEA_RADIUS_PX = 3
MASK_DILATION_KERNEL = np.ones((3, 3))
MAX_ENCODED_DEPTH_M = 255  # fits in 16 bits at `DEPTH_SCALE`
KMEANS_ITERATION_COUNT = 15
MATCH_COUNT = 5


def train_released_network() -> float:
    """Train the released DynaFill with Adam and L1 losses alone, on the batches and steps of `dynafill-train`."""
    import torch
    from torch.nn.functional import l1_loss

    from dynafill.nn.frame import FrameBatch

    network = peer_methods.build_released_network("paper-released")
    optimizer = torch.optim.Adam(network.parameters())
    height, width = files.TRAINING_CROP_SIZE

    def train_step(frames: tuple[FrameImages, ...]) -> None:
        crops = [FrameImages._make(image[:height, :width] for image in frame) for frame in frames]
        batch = FrameBatch._make(map(torch.cat, zip(*map(peer_methods.convert_to_frame_batch, crops))))
        target_rgb = torch.cat([peer_methods.convert_to_batch(crop.static_rgb) for crop in crops])
        target_depth_m = torch.stack([torch.tensor(crop.static_depth_m)[None] for crop in crops])
        output, _ = network(batch, network.create_empty_state(batch))
        loss = l1_loss(output.coarse_rgb, target_rgb) + l1_loss(output.refined_rgb, target_rgb)
        (loss + l1_loss(output.completed_depth_m, target_depth_m)).backward()
        optimizer.step()
        optimizer.zero_grad()

    batches = batched(cycle(files.read_frames_with_h5py()), files.TRAINING_BATCH_SIZE)
    omitted_time_s = estimate_omitted_time_s(
        train_step, batches, files.count_frames() // files.FRAMES_PER_TRAINING_STEP
    )
    torch.save(network.state_dict(), PEER_OUTPUT_DIRECTORY / "weights.pt")
    return omitted_time_s


def score_frames() -> None:
    """Score the input, Telea's method and the included model with scikit-image. There is no flicker and no report."""
    import cv2

    from dynafill import Inpainter

    inpainter = Inpainter.load("fast", files.open_paired_dataset().intrinsics)
    scores = []
    for frame in files.read_paired_frames():
        result = inpainter.step(frame.rgb, frame.mask, frame.depth_m, frame.world_from_camera)
        if not frame.mask.any():
            continue
        hole = cv2.dilate(frame.mask.view(np.uint8), MASK_DILATION_KERNEL)
        telea_rgb = cv2.inpaint(frame.rgb, hole, TELEA_RADIUS_PX, cv2.INPAINT_TELEA)
        telea_depth = cv2.inpaint(_encode_depth(frame.depth_m), hole, TELEA_RADIUS_PX, cv2.INPAINT_TELEA)
        scores.append(_score_prediction(frame.rgb, frame.depth_m, frame))
        scores.append(_score_prediction(telea_rgb, telea_depth / files.DEPTH_SCALE, frame))
        scores.append(_score_prediction(result.rgb, result.depth, frame))
    np.save(PEER_OUTPUT_DIRECTORY / "scores.npy", scores)


def _score_prediction(rgb: np.ndarray, depth_m: np.ndarray, frame: PairedFrame) -> list[float]:
    """Return the depth error in the hole of `frame`, and the PSNR and SSIM of `rgb` under the paper's two protocols."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    scores = [np.abs(depth_m - frame.target_depth_m)[frame.mask].mean()]
    target = frame.target_rgb.astype(np.float32)  # scikit-image would convert uint8 to float64, which is slower.
    for image in (rgb.astype(np.float32), np.where(frame.mask[..., None], rgb, target)):
        with np.errstate(divide="ignore"):  # Equal images have an infinite PSNR.
            scores.append(peak_signal_noise_ratio(target, image, data_range=255))
        scores.append(structural_similarity(target, image, data_range=255, channel_axis=2, gaussian_weights=True))
    return scores


def inpaint_frames() -> float:
    """Run the released DynaFill on the recording, and write the colors and the depth as PNG files."""
    import cv2

    inpaint_frame = peer_methods.load_released_inpainter()

    def write_result(indexed_frame: tuple[int, FrameImages]) -> None:
        frame_index, frame = indexed_frame
        rgb, depth_m = inpaint_frame(frame)
        cv2.imwrite(str(PEER_OUTPUT_DIRECTORY / f"{frame_index}-rgb.png"), rgb)
        cv2.imwrite(str(PEER_OUTPUT_DIRECTORY / f"{frame_index}-depth.png"), _encode_depth(depth_m))

    return estimate_omitted_time_s(write_result, enumerate(files.read_frames_with_h5py()), files.count_frames())


def complete_depth_files() -> float:
    """Run the released NLSPN on the sparse depth images, and write the results as PNG files."""
    import cv2

    complete_depth = peer_methods.load_released_nlspn()

    def write_result(path: Path) -> None:
        sparse_depth_m = cv2.imread(str(path), cv2.IMREAD_UNCHANGED) / files.DEPTH_SCALE
        rgb = cv2.imread(str(files.SPARSE_DEPTH_DIRECTORY / "rgb" / path.name), cv2.IMREAD_COLOR_RGB)
        cv2.imwrite(str(PEER_OUTPUT_DIRECTORY / path.name), _encode_depth(complete_depth(sparse_depth_m, rgb)))

    paths = list((files.SPARSE_DEPTH_DIRECTORY / "depth").iterdir())
    return estimate_omitted_time_s(write_result, paths, len(paths))


def localize_frames() -> None:
    """Rank the static frames for each query by VLAD of transformers' DINOv2, with a vocabulary from faiss."""
    import faiss
    import torch

    encode_image = peer_methods.load_dino_encoder()
    database_tokens = []
    query_tokens = []
    for frame_index, frame in enumerate(files.read_frames_with_h5py()):
        database_tokens.append(encode_image(frame.static_rgb))
        if frame_index % files.QUERY_FRAME_STEP == 0:
            query_tokens.append(encode_image(frame.rgb))

    samples = torch.cat(database_tokens).numpy()
    kmeans = faiss.Kmeans(samples.shape[1], peer_methods.VLAD_WORD_COUNT, niter=KMEANS_ITERATION_COUNT)
    kmeans.train(samples)
    vocabulary = torch.tensor(kmeans.centroids)
    database = torch.stack([peer_methods.compute_vlad(tokens, vocabulary) for tokens in database_tokens])
    queries = torch.stack([peer_methods.compute_vlad(tokens, vocabulary) for tokens in query_tokens])
    np.save(PEER_OUTPUT_DIRECTORY / "matches.npy", (queries @ database.T).topk(MATCH_COUNT).indices)


def export_network() -> None:
    """Export the included model by `torch.onnx.export` with its defaults, at the size that the command line gives."""
    import torch

    from dynafill import Inpainter
    from dynafill.tasks.inpainting.onnx_export import ExportedStep

    size_px = int(sys.argv[2])
    plane = np.zeros((size_px, size_px), np.float32)
    rgb = np.zeros((size_px, size_px, 3), np.uint8)
    frame = peer_methods.convert_to_frame_batch(FrameImages(rgb, plane, plane, rgb, plane, plane))
    network = Inpainter.load("fast").network.cpu()
    with torch.no_grad():
        arguments = (frame, network.create_empty_state(frame))
        torch.onnx.export(ExportedStep(network).eval(), arguments, PEER_OUTPUT_DIRECTORY / "step.onnx", verbose=False)


def _encode_depth(depth_m: np.ndarray) -> np.ndarray:
    return (files.DEPTH_SCALE * depth_m.clip(0, MAX_ENCODED_DEPTH_M)).astype(np.uint16)
