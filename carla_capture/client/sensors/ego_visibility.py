"""Detects a camera that is mounted so that it sees its own vehicle."""

import carla
import numpy as np

from carla_capture.client.conversions import convert_vector_to_tuple
from carla_capture.config import CaptureConfig
from carla_capture.errors import CaptureError
from dynafill.geometry.camera import HALF_PIXEL_OFFSET
from dynafill.geometry.projection import transform_points, unproject_pixels
from dynafill.recording.labels import compute_dynamic_mask
from dynafill.recording.poses import BODY_FROM_OPTICAL, compute_carla_intrinsics, convert_pose_to_matrix
from dynafill.recording.schema import WorldView


def validate_ego_is_hidden(static_view: WorldView, ego_box: carla.BoundingBox, config: CaptureConfig) -> None:
    """Raise `CaptureError` if `static_view`, from the camera of `config`, shows a vehicle inside `ego_box`.

    The ego has a vehicle's tag in both worlds, so every such pair would be rejected.
    """
    rows, columns = np.nonzero(compute_dynamic_mask(static_view.semantics))
    intrinsics = compute_carla_intrinsics(*config.resolution, config.fov_deg) - HALF_PIXEL_OFFSET
    points_m = unproject_pixels(np.column_stack([columns, rows]), static_view.depth[rows, columns], intrinsics)
    ego_from_camera = convert_pose_to_matrix(np.array(config.mount_m + config.mount_deg)) @ BODY_FROM_OPTICAL
    offsets_m = transform_points(points_m, ego_from_camera) - convert_vector_to_tuple(ego_box.location)  # [P, 3]
    is_inside = (np.abs(offsets_m) < convert_vector_to_tuple(ego_box.extent)).all(axis=1)
    if is_inside.any():
        raise CaptureError(
            f"the camera at `mount_m` {list(config.mount_m)} and `mount_deg` {list(config.mount_deg)} sees the ego "
            "vehicle, which no pair may show: move it up or outward, or reduce `fov_deg` or the image's height"
        )
