"""The simulated depth sensors by name. Parsing, validation and help texts derive from `SENSORS`.

A sensor is selected by a string of the form `name` or `name:argument`. To add one, write a module in this package with
a function `(sample, argument, rng) -> sparse depth`, and add its `SensorSpec` below. `--help` imports this module, so
it must not import NumPy.
"""

from __future__ import annotations

import pkgutil
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dynafill.common.errors import DynaFillError

if TYPE_CHECKING:
    import numpy as np

    from dynafill.datasets.depth_samples import DepthSample


@dataclass(frozen=True)
class SensorSpec:
    """Describes one simulated depth sensor.

    Attributes:
        simulator: `module:function` of the function `(sample, argument, rng)` that returns sparse depth [H, W].
        usages: The forms of the sensor string, for help texts.
        examples: Valid sensor strings, for error messages.
        argument_pattern: A regular expression for the text after the colon, or None if there is no argument.
    """

    simulator: str
    usages: tuple[str, ...]
    examples: tuple[str, ...]
    argument_pattern: str | None = None


_PERCENTAGE_PATTERN = r"(100|[1-9]\d?(\.\d+)?|0\.\d*[1-9])%"  # above 0, and at most 100

SENSORS = {
    "beams": SensorSpec(
        "dynafill.sensors.lidar:simulate_beam_sensor",
        usages=("beams:N",),
        examples=("beams:64",),
        argument_pattern=r"[1-9]\d{0,2}",
    ),
    "points": SensorSpec(
        "dynafill.sensors.sparse_sampling:simulate_point_sensor",
        usages=("points:N", "points:N%"),
        examples=("points:500", "points:25%"),
        argument_pattern=rf"[1-9]\d{{0,8}}|{_PERCENTAGE_PATTERN}",
    ),
    "holes": SensorSpec(
        "dynafill.sensors.sparse_sampling:simulate_hole_sensor",
        usages=("holes",),
        examples=("holes",),
    ),
}
DEFAULT_RECORDING_SENSOR = "beams:64"  # KITTI's LiDAR
DEFAULT_DATASET_SENSOR = "points:500"  # the usual protocol on NYUv2


def describe_sensors() -> str:
    """Return the forms of all sensor strings as a phrase for help texts."""
    return _join_alternatives([usage for spec in SENSORS.values() for usage in spec.usages])


def describe_sensor_examples() -> str:
    """Return valid strings of all sensors as a phrase for help texts and error messages."""
    return _join_alternatives([example for spec in SENSORS.values() for example in spec.examples])


def parse_sensor(sensor: str) -> tuple[SensorSpec, str]:
    """Return the spec that the string `sensor` names, and its argument, which is empty if it takes none."""
    for name, spec in SENSORS.items():
        argument_suffix = "" if spec.argument_pattern is None else f":(?:{spec.argument_pattern})"
        if re.fullmatch(re.escape(name) + argument_suffix, sensor):
            _, _, argument = sensor.partition(":")
            return spec, argument
    raise DynaFillError(f"unknown sensor {sensor!r}: expected a value such as {describe_sensor_examples()}")


def validate_sensor(sensor: str | None) -> None:
    """Raise `DynaFillError` unless `sensor` is a valid sensor string or None."""
    if sensor is not None:
        parse_sensor(sensor)


def resolve_sensor(sample: DepthSample, sensor: str | None) -> str | None:
    """Return the sensor to simulate on `sample`, or None to use the sample's own measurements.

    This is `sensor` if it is set. Otherwise, a sample without measurements gets the default for its kind of data.
    """
    if sensor or sample.sparse_depth_m is not None:
        return sensor
    return _get_default_sensor(sample)


def simulate_sensor(sample: DepthSample, sensor: str | None, rng: np.random.Generator) -> np.ndarray:
    """Return the sparse depth [H, W], in meters, that the sensor named by `resolve_sensor(sample, sensor)` measures.

    `rng` draws the sampling pattern and the noise. A depth of 0 means no measurement.
    """
    if not sensor and sample.sparse_depth_m is not None:
        return sample.sparse_depth_m
    spec, argument = parse_sensor(sensor or _get_default_sensor(sample))
    simulate = pkgutil.resolve_name(spec.simulator)
    return simulate(sample, argument, rng)


def _get_default_sensor(sample: DepthSample) -> str:
    return DEFAULT_DATASET_SENSOR if sample.static_depth_m is None else DEFAULT_RECORDING_SENSOR


def _join_alternatives(alternatives: list[str]) -> str:
    return f"{', '.join(alternatives[:-1])} or {alternatives[-1]}"
