"""The kernels that turn rasterized keys into images. Each runs one thread for each pixel."""

import warp as wp

from carla_capture.townsim.render.camera_rays import CameraRays, compute_depth_m, get_pixel_ray
from carla_capture.townsim.render.kernel_math import limit_color, select_max, select_min
from carla_capture.townsim.render.rasterizer import NO_TRIANGLE, KeyBuffer, decode_triangle_index, get_key_row
from carla_capture.townsim.render.shading import RadianceImage, ShadingContext, compute_radiance
from dynafill.geometry.camera import SKY_DEPTH_M
from dynafill.recording.labels import Tag

# Warp's `fuse_fp` does not make its CPU compiler emit fused multiply-adds, which save a tenth of the shading time.
wp.set_module_options(
    {"enable_backward": False, "cpu_compiler_flags": f"{wp.config.cpu_compiler_flags} -ffp-contract=fast"}
)

SAMPLES_PER_SIDE = 3  # Odd, so that depth and tags have a sample at the center of the pixel.
SAMPLES_PER_PIXEL = SAMPLES_PER_SIDE**2
CENTER_SAMPLE = SAMPLES_PER_SIDE // 2
ALREADY_SHADED = -2  # Distinct from every triangle index and from `NO_TRIANGLE`.
MAX_RADIANCE = 2.5  # A brighter sample would saturate its whole pixel and undo the antialiasing.
MAX_REFLECTED_RADIANCE = 3.0
REFLECTION_MARGIN_FRACTION = 0.03  # Of the image's height. The blur of a reflection reads beyond the horizon.

IMAGE_COUNT = 3
RGB_IMAGE, DEPTH_IMAGE, TAG_IMAGE = range(IMAGE_COUNT)
SKY_TAG = int(Tag.SKY)
MAX_DEPTH_CODE = 2**24 - 1
TONE_GAIN = 1.25
TONE_SHOULDER = 0.42


@wp.kernel
def shade_reflection(
    context: ShadingContext,
    camera: CameraRays,
    keys: KeyBuffer,
    empty_image: RadianceImage,
    reflection: RadianceImage,
) -> None:
    """Shade `keys` [H, W] of `camera`, which is mirrored in the road's plane, into `reflection` [H, W].

    `empty_image` has no elements, which disables reflections inside the reflection.
    """
    row, column = wp.tid()
    margin = REFLECTION_MARGIN_FRACTION * float(keys.shape[0])
    ray = get_pixel_ray(camera, float(column), float(row) + margin)
    if ray[2] > 0.0:
        triangle_index = decode_triangle_index(keys[row, column])
        radiance = compute_radiance(context, camera, triangle_index, float(column), float(row), empty_image)
        reflection[row, column] = limit_color(radiance, MAX_REFLECTED_RADIANCE)
    else:
        reflection[row, column] = context.haze_color


@wp.func
def _shade_pixel(
    context: ShadingContext, camera: CameraRays, keys: KeyBuffer, reflection: RadianceImage, row: int, column: int
) -> wp.vec3:
    """Return the radiance at `row` and `column` of the multisampled `keys` of `camera`. Wet paving shows `reflection`.

    Each triangle in a pixel is shaded once, at the centroid of its samples, and weighted by their count.
    """
    triangle_indices = wp.vector(dtype=int, length=SAMPLES_PER_PIXEL)
    differing_bits = int(0)
    for sample in range(SAMPLES_PER_PIXEL):
        row_keys = get_key_row(keys, row * SAMPLES_PER_SIDE + sample // SAMPLES_PER_SIDE, column * SAMPLES_PER_SIDE)
        triangle_indices[sample] = decode_triangle_index(row_keys[sample % SAMPLES_PER_SIDE])
        differing_bits |= triangle_indices[sample] ^ triangle_indices[0]
    if differing_bits == 0:
        radiance = compute_radiance(context, camera, triangle_indices[0], float(column), float(row), reflection)
        return limit_color(radiance, MAX_RADIANCE)

    radiance_sum = wp.vec3(0.0)
    first_sample = int(0)
    while first_sample < SAMPLES_PER_PIXEL:
        triangle_index = triangle_indices[first_sample]
        if triangle_index != ALREADY_SHADED:
            moments = wp.vec3(0.0)  # The sums of x, y and 1 over the triangle's samples.
            for sample in range(SAMPLES_PER_PIXEL):
                sample_x = float(sample % SAMPLES_PER_SIDE - CENTER_SAMPLE)
                sample_y = float(sample // SAMPLES_PER_SIDE - CENTER_SAMPLE)
                is_covered = triangle_indices[sample] == triangle_index
                moments += wp.vec3(sample_x, sample_y, 1.0) * wp.where(is_covered, 1.0, 0.0)
                triangle_indices[sample] = wp.where(is_covered, ALREADY_SHADED, triangle_indices[sample])
            sample_count = moments[2]
            centroid_offset = moments / (sample_count * float(SAMPLES_PER_SIDE))
            x = float(column) + centroid_offset[0]
            y = float(row) + centroid_offset[1]
            triangle_radiance = compute_radiance(context, camera, triangle_index, x, y, reflection)
            radiance_sum += limit_color(triangle_radiance, MAX_RADIANCE) * sample_count
        first_sample += 1
    return radiance_sum / float(SAMPLES_PER_PIXEL)


@wp.func
def _pack_rgb(red: int, green: int, blue: int) -> int:
    """Return the little-endian integer whose bytes are BGRA."""
    return (red << 16) | (green << 8) | blue


@wp.func
def _apply_tone_curve(radiance: float, exposure: float) -> int:
    """Return an 8-bit value, through a soft shoulder and a gamma of 2."""
    exposed = select_max(radiance, 0.0) * exposure
    compressed = select_min(TONE_GAIN * exposed / (1.0 + TONE_SHOULDER * exposed), 1.0)
    return int(255.0 * wp.sqrt(compressed) + 0.5)


@wp.func
def _encode_color(radiance: wp.vec3, exposure: float) -> int:
    red = _apply_tone_curve(radiance[0], exposure)
    green = _apply_tone_curve(radiance[1], exposure)
    blue = _apply_tone_curve(radiance[2], exposure)
    return _pack_rgb(red, green, blue)


@wp.func
def _encode_depth(depth_m: float) -> int:
    """Return CARLA's 24-bit depth, which has its least significant byte in the red channel."""
    code = wp.min(int(wp.rint(depth_m * (float(MAX_DEPTH_CODE) / SKY_DEPTH_M))), MAX_DEPTH_CODE)
    return _pack_rgb(code & 255, (code >> 8) & 255, code >> 16)


@wp.kernel
def shade_images(
    context: ShadingContext,
    camera: CameraRays,
    keys: KeyBuffer,
    reflection: RadianceImage,
    exposure: float,
    images: wp.array3d[int],
) -> None:
    """Write RGB, depth and tags into `images` [3, H, W] as BGRA, in the encodings of CARLA's cameras.

    RGB is the radiance of `keys` times `exposure`, and wet paving shows `reflection`. Depth and tags come from the
    center samples, never a blend. The tag image is that of the instance segmentation camera.
    """
    row, column = wp.tid()
    center_key = keys[row * SAMPLES_PER_SIDE + CENTER_SAMPLE, column * SAMPLES_PER_SIDE + CENTER_SAMPLE]
    triangle_index = decode_triangle_index(center_key)
    depth_m = SKY_DEPTH_M
    tag = SKY_TAG
    instance_code = 0
    if triangle_index != NO_TRIANGLE:
        surface = context.surfaces[triangle_index]
        ray = get_pixel_ray(camera, float(column), float(row))
        depth_m = select_min(compute_depth_m(surface, camera, ray), SKY_DEPTH_M)
        tag = surface.material.tag
        instance_code = surface.instance_code
    radiance = _shade_pixel(context, camera, keys, reflection, row, column)
    images[RGB_IMAGE, row, column] = _encode_color(radiance, exposure)
    images[DEPTH_IMAGE, row, column] = _encode_depth(depth_m)
    images[TAG_IMAGE, row, column] = _pack_rgb(tag, instance_code & 255, instance_code >> 8)
