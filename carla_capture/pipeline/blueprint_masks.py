"""Finds the vehicle and walker blueprints whose masks are incomplete, so that capture never spawns them."""

import logging
import math
from itertools import batched

import numpy as np

from carla_capture.client.client_pair import ClientPair
from carla_capture.client.measurements import MeasurementClient
from carla_capture.config import CaptureConfig
from carla_capture.errors import CaptureError
from dynafill.common.progress import create_transient_progress_bar

logger = logging.getLogger(__name__)

MAX_UNMASKED_FRACTION = 0.03  # of a silhouette
BLUEPRINTS_PER_REQUEST = 15  # about 100 ticks, which a slow server completes within the timeout of one request


def find_incomplete_blueprints(
    clients: ClientPair[MeasurementClient], config: CaptureConfig, road_pose: np.ndarray
) -> frozenset[str]:
    """Return the ids of those blueprints of `config`'s traffic that fail a test above `road_pose` [6] on `clients`.

    Raise `CaptureError` if all vehicles or all walkers fail.
    """
    if not config.simulator_profile.has_proxy_meshes:
        return frozenset()
    incomplete_ids: list[str] = []
    for key, id_pattern in {"vehicles_per_km": "vehicle.*", "walkers_per_km": "walker.pedestrian.*"}.items():
        if getattr(config, key) == 0:
            continue
        fractions = _measure_blueprints(clients, id_pattern, road_pose)
        untested_ids = [name for name, fraction in fractions.items() if math.isnan(fraction)]
        if untested_ids:
            logger.warning("The sky changed too fast to test the masks of: %s", " ".join(untested_ids))
        failed_ids = [name for name, fraction in fractions.items() if fraction > MAX_UNMASKED_FRACTION]
        if len(failed_ids) == len(fractions):
            raise CaptureError(
                f"the labels miss over {MAX_UNMASKED_FRACTION:.0%} of every {id_pattern} blueprint: "
                f"use the official 0.9.16 release with the documented engine settings, set `{key}` to 0, "
                "or capture regardless with --skip-checks"
            )
        incomplete_ids += failed_ids
    if incomplete_ids:
        logger.info("Not spawning these blueprints, whose masks are incomplete: %s", " ".join(incomplete_ids))
    return frozenset(incomplete_ids)


def _measure_blueprints(
    clients: ClientPair[MeasurementClient], id_pattern: str, road_pose: np.ndarray
) -> dict[str, float]:
    """Return the unmasked fraction of each blueprint that matches `id_pattern`, by its id, or NaN if it is unknown."""
    blueprint_ids = clients.call_first(MeasurementClient.list_blueprint_ids, id_pattern)
    batches = list(batched(blueprint_ids, BLUEPRINTS_PER_REQUEST))
    fractions: dict[str, float] = {}
    for batch in create_transient_progress_bar(batches, f"Testing the masks of {id_pattern}", unit="batches"):
        fractions |= clients.call_first(MeasurementClient.measure_unmasked_fractions, batch, road_pose)
    return fractions
