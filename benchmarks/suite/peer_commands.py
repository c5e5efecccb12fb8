"""The peers of the recording tools: the scripts that one would write without them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from suite import files
from suite.files import PEER_OUTPUT_DIRECTORY

if TYPE_CHECKING:
    import h5py

VIDEO_FPS = 10
CLASS_COUNT = 13
SHEET_ROW_COUNT = 8
MAX_PLOTTED_DEPTH_M = 100
WAYPOINT_SPACING_M = 1.0


def count_classes() -> None:
    """Count the pixels of each class in each dynamic frame, which is the only part of `info` that reads images."""
    import h5py

    with h5py.File(files.RECORDING_PATH) as file:
        counts = [np.bincount(classes.ravel(), minlength=CLASS_COUNT) for classes in file["dynamic/semantics"]]
    np.save(PEER_OUTPUT_DIRECTORY / "counts.npy", counts)


def read_recording() -> None:
    """Decode every image of the recording."""
    for _ in files.read_frames_with_h5py():
        pass


def copy_recording() -> None:
    """Decode every image of the recording, and write it to another HDF5 file."""
    _write_hdf5_file(files.read_frames_with_h5py())


def import_frames() -> None:
    """Write the exported PNG and .npy files to an HDF5 file."""
    _write_hdf5_file(files.read_exported_frame(name) for name in files.list_exported_frames())


def _write_hdf5_file(frames: Iterable[Sequence[np.ndarray]]) -> None:
    import h5py

    with h5py.File(PEER_OUTPUT_DIRECTORY / "copy.h5", "w") as file:
        for frame_index, images in enumerate(frames):
            for dataset_name, image in zip(files.DATASET_NAMES, images):
                name = f"{dataset_name}/{frame_index}"
                file.create_dataset(name, data=image, chunks=image.shape, compression="gzip", shuffle=True)


def export_frames() -> None:
    """Write the recording's 8-bit images as PNG files, and its depth as .npy files."""
    from PIL import Image

    for frame_index, images in enumerate(files.read_frames_with_h5py()):
        for image_index, image in enumerate(images):
            stem = PEER_OUTPUT_DIRECTORY / f"{frame_index}-{image_index}"
            if image.dtype == np.uint8:
                Image.fromarray(image).save(f"{stem}.png")
            else:
                np.save(f"{stem}.npy", image)


def write_preview() -> None:
    """Write a video of both worlds, a contact sheet, and a plot of the drive on the lanes of its map."""
    import h5py

    with h5py.File(files.RECORDING_PATH) as file:
        _write_video(file)
        _write_contact_sheet(file)
        _plot_drive(file)


def _write_video(file: "h5py.File") -> None:
    import cv2

    path = PEER_OUTPUT_DIRECTORY / "preview.mp4"
    frame_size = (2 * files.IMAGE_SIZE_PX, files.IMAGE_SIZE_PX)  # width, height
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), VIDEO_FPS, frame_size)
    for images in zip(file["dynamic/rgb"], file["static/rgb"]):
        writer.write(np.hstack(images))
    writer.release()


def _write_contact_sheet(file: "h5py.File") -> None:
    import cv2

    rows = []
    for frame_index in np.linspace(0, len(file["dynamic/rgb"]) - 1, SHEET_ROW_COUNT, dtype=int):
        panels = []
        for name in files.DATASET_NAMES:
            image = file[name][frame_index]
            if image.ndim == 2:
                max_value = CLASS_COUNT if image.dtype == np.uint8 else MAX_PLOTTED_DEPTH_M
                image = cv2.applyColorMap(cv2.convertScaleAbs(image, alpha=255 / max_value), cv2.COLORMAP_TURBO)
            panels.append(image)
        rows.append(np.hstack(panels))
    cv2.imwrite(str(PEER_OUTPUT_DIRECTORY / "sheet.png"), np.vstack(rows))


def _plot_drive(file: "h5py.File") -> None:
    import carla
    from matplotlib.figure import Figure

    (stored_map,) = file["maps"].values()
    waypoints = carla.Map("town", stored_map[:].tobytes().decode()).generate_waypoints(WAYPOINT_SPACING_M)
    locations = [waypoint.transform.location for waypoint in waypoints]
    figure = Figure()
    axes = figure.add_subplot(aspect="equal")
    axes.plot([location.x for location in locations], [location.y for location in locations], ".")
    axes.plot(*file["dynamic/ego_pose"][:, :2].T)
    figure.savefig(PEER_OUTPUT_DIRECTORY / "coverage.png")
