"""Branch-free minimum and maximum for kernels. `wp.min` and `wp.max` branch to handle NaN, which is slower."""

import warp as wp

wp.set_module_options({"enable_backward": False})


@wp.func
def select_min(a: float, b: float) -> float:
    """Return the smaller of `a` and `b`, or `b` if either is NaN."""
    return wp.where(a < b, a, b)


@wp.func
def select_max(a: float, b: float) -> float:
    """Return the larger of `a` and `b`, or `b` if either is NaN."""
    return wp.where(a > b, a, b)


@wp.func
def clamp_value(value: float, minimum: float, maximum: float) -> float:
    """Return `value` limited to the range from `minimum` to `maximum`. NaN becomes `minimum`."""
    return select_min(select_max(value, minimum), maximum)


@wp.func
def limit_color(color: wp.vec3, maximum: float) -> wp.vec3:
    """Return `color` with each channel limited to `maximum`."""
    return wp.vec3(select_min(color[0], maximum), select_min(color[1], maximum), select_min(color[2], maximum))
