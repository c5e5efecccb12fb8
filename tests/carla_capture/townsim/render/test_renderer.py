"""Images of a road plane and a box, from a camera at a height of 2 m that looks along +x."""

import numpy as np
import pytest

from carla_capture.townsim.render.renderer import CameraSettings, Renderer
from carla_capture.townsim.render.sky import Weather
from carla_capture.townsim.render.triangle_buffer import MeshInstance
from carla_capture.townsim.scene.mesh import Material
from carla_capture.townsim.scene.primitives import create_box, create_ribbon
from carla_capture.townsim.scene.texture_drawing import TEXTURE_SIZE
from dynafill.recording.labels import Tag
from dynafill.recording.poses import convert_pose_to_matrix

CAMERA = CameraSettings(width=96, height=64, fov_deg=90)
CAMERA_HEIGHT_M = 2
FOCAL_LENGTH_PX = 48
RED_BOX = MeshInstance(create_box((10, -2, 0), (12, 2, 4), Material(Tag.CAR, 0xFF0000, emission=1)), np.eye(4))
SUN_AT_ZENITH = Weather(sun_altitude_angle=90)
GREEN_CHANNEL = 1  # of BGRA
RED_CHANNEL = 2


@pytest.fixture(scope="module")
def render_images():
    road = create_ribbon([(-99, -99, 0), (99, -99, 0)], [(-99, 99, 0), (99, 99, 0)], Material(Tag.ROAD, 0x808080))
    renderer = Renderer(road, np.zeros((1, TEXTURE_SIZE, TEXTURE_SIZE, 4), np.float32), seed=0)

    def render_instances(instances, weather=SUN_AT_ZENITH, x_m=0):
        world_from_body = convert_pose_to_matrix(np.array([x_m, 0, CAMERA_HEIGHT_M, 0, 0, 0]))
        return renderer.render_images(instances, weather, world_from_body, CAMERA, 0, exposure=1).astype(int)

    return render_instances


def decode_depth_m(bgra):
    return bgra[..., :3] @ (2**16, 2**8, 1) * 1000 / (2**24 - 1)


def test_depth_is_that_of_the_nearest_surface(render_images):
    _, depth_image, _ = render_images([RED_BOX])
    sky_depth_m, box_depth_m, road_depth_m = decode_depth_m(depth_image)[[0, 32, 63], 48]
    assert sky_depth_m == 1000
    assert box_depth_m == pytest.approx(10, abs=1e-3)
    assert road_depth_m == pytest.approx(CAMERA_HEIGHT_M * FOCAL_LENGTH_PX / 31.5, abs=1e-3)


def test_tags_cover_the_projection_of_the_box(render_images):
    _, _, tag_image = render_images([RED_BOX])
    expected_mask = np.zeros((64, 96), bool)
    expected_mask[22:42, 38:58] = True  # The front face extends 9.6 px from the center.
    assert np.array_equal(tag_image[..., RED_CHANNEL] == Tag.CAR, expected_mask)


def test_object_outside_the_view_casts_a_shadow(render_images):
    roof = MeshInstance(create_box((0, -5, 20), (6, 5, 21), Material(Tag.TRUCK, 0x808080)), np.eye(4))
    sunlit_image, _, _ = render_images([])
    shadowed_image, _, _ = render_images([roof])
    assert shadowed_image[63, 48, GREEN_CHANNEL] < 0.5 * sunlit_image[63, 48, GREEN_CHANNEL]


@pytest.mark.parametrize(("wetness", "expects_reflection"), [(0, False), (100, True)])
def test_only_a_wet_road_reflects_the_box(render_images, wetness, expects_reflection):
    color_image, _, _ = render_images([RED_BOX], SUN_AT_ZENITH._replace(wetness=wetness))
    blue, _, red, _ = color_image[48, 48]
    assert (red > blue + 15) == expects_reflection


def test_images_do_not_depend_on_earlier_frames(render_images):
    expected_images = render_images([RED_BOX])
    render_images([RED_BOX, RED_BOX], Weather(wetness=100), x_m=-70)
    assert np.array_equal(render_images([RED_BOX]), expected_images)
