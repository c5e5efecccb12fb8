import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dynafill.augmentation.crop import CropTransform
from dynafill.geometry.camera import build_intrinsics

INTRINSICS = build_intrinsics(30, 32, 20, 14)
SIZE = (30, 40)


def reproject_pixel(row, column, intrinsics, target_from_source):
    """Return the row and column, in the target frame, of a source pixel at a depth of 5 m."""
    point = 5 * np.linalg.solve(intrinsics, [column, row, 1])
    x, y, z = intrinsics @ (target_from_source @ [*point, 1])[:3]
    return round(y / z), round(x / z)


@pytest.mark.parametrize("flip", [False, True])
def test_reprojection_in_the_crop_reaches_the_same_pixel(flip):
    target_from_source = np.eye(4)
    target_from_source[:3, :3] = Rotation.from_rotvec([0.02, 0.08, 0.1]).as_matrix()
    target_from_source[:3, 3] = (0.4, -0.2, 0.3)
    pixel_ids = np.arange(np.prod(SIZE)).reshape(SIZE)
    crop = CropTransform(20, 28, top=4, left=9, flip=flip)
    cropped_ids = crop.crop_image(pixel_ids)

    source_pixel = (10, 12)
    full_source_pixel = np.unravel_index(cropped_ids[source_pixel], SIZE)
    full_target_pixel = reproject_pixel(*full_source_pixel, INTRINSICS, target_from_source)
    target_pixel = reproject_pixel(
        *source_pixel, crop.transform_intrinsics(INTRINSICS), crop.transform_motion(target_from_source)
    )
    assert cropped_ids[target_pixel] == pixel_ids[full_target_pixel]
