"""Writes samples in the layout of KITTI's depth completion benchmark."""

from pathlib import Path

import numpy as np
from PIL import Image

DATE = "2011_09_26"
DRIVE_NAMES = [f"{DATE}_drive_{number:04d}_sync" for number in (1, 2, 5)]
DRIVE_SPLITS = ("train", "train", "val")
CAMERA_NAMES = ("image_02", "image_03")
VALIDATION_SELECTION = Path("depth_selection/val_selection_cropped")
TEST_SELECTION = Path("depth_selection/test_depth_completion_anonymous")
FIRST_FRAME_NUMBER = 5  # KITTI's drives have no depth for their first five frames.


def save_image(path, image):
    """Write the array `image` to `path`, creating its directory."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def save_text(path, text):
    """Write `text` to `path`, creating its directory."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def encode_depth(depth_m, depth_scale=256):
    """Return `depth_m` as uint16 at `depth_scale` units per meter, with 0 where it overflows."""
    return np.rint(depth_m * (depth_m < 65535 / depth_scale) * depth_scale).astype(np.uint16)


def format_matrix(matrix):
    """Return the values of `matrix` in row-major order, separated by spaces."""
    return " ".join(map(str, np.ravel(matrix)))


def write_kitti_dataset(root, samples):
    """Write `samples`, which have sparse depth and intrinsics, under `root` as KITTI's archives unpack.

    They appear in both cameras of two training drives and one validation drive, and in both selections.
    """
    projection = format_matrix(np.column_stack([samples[0].intrinsics, np.zeros(3)]))
    calibration = f"calib_time: 09-Jan-2012 13:57:47\nP_rect_02: {projection}\nP_rect_03: {projection}\n"
    save_text(root / "raw" / DATE / "calib_cam_to_cam.txt", calibration)

    for index, sample in enumerate(samples):
        stem = f"{FIRST_FRAME_NUMBER + index:010d}"
        sparse_depth = encode_depth(sample.sparse_depth_m)
        target_depth = encode_depth(sample.target_depth_m)
        for split, drive in zip(DRIVE_SPLITS, DRIVE_NAMES):
            for camera in CAMERA_NAMES:
                save_image(root / "raw" / DATE / drive / camera / "data" / f"{stem}.png", sample.rgb)
                save_image(root / split / drive / "proj_depth/velodyne_raw" / camera / f"{stem}.png", sparse_depth)
                save_image(root / split / drive / "proj_depth/groundtruth" / camera / f"{stem}.png", target_depth)

        selection = root / VALIDATION_SELECTION
        drive = DRIVE_NAMES[-1]
        images = {"image": sample.rgb, "velodyne_raw": sparse_depth, "groundtruth_depth": target_depth}
        for image_type, image in images.items():
            save_image(selection / image_type / f"{drive}_{image_type}_{stem}_image_03.png", image)
        save_text(selection / "intrinsics" / f"{drive}_image_{stem}_image_03.txt", format_matrix(sample.intrinsics))

        selection = root / TEST_SELECTION
        save_image(selection / "image" / f"{index:010d}.png", sample.rgb)
        save_image(selection / "velodyne_raw" / f"{index:010d}.png", sparse_depth)
        save_text(selection / "intrinsics" / f"{index:010d}.txt", format_matrix(sample.intrinsics))
    return root
