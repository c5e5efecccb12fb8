"""Dark patches beside a mask, through `Inpainter` with a model that takes each of them for a shadow."""

import numpy as np
import pytest
import torch

from dynafill import Inpainter
from tests.support.scenes import SmoothModel, create_texture, paste_occluder

SIZE = (120, 200)
PATCH_ROWS = slice(78, 90)
DARK_LEVEL = 10
LIT_LEVEL = 110
OBJECT_WIDTH_PX = 30
PATCH_WIDTH_PX = 50
STEP_PX = 6


class RelightingModel(SmoothModel):
    needs_depth = False

    def forward(self, frame, state):
        is_dark = frame.rgb.amax(1, keepdim=True) < 2 * DARK_LEVEL / 255
        return super().forward(frame._replace(rgb=torch.where(is_dark, LIT_LEVEL / 255, frame.rgb)), state)


def inpaint_patch(object_lefts, patch_lefts, parked_window=np.s_[:0]):
    """Return the median level of the patch after the last frame. The arguments hold one column for each frame."""
    inpainter = Inpainter(RelightingModel(), None)
    for object_left, patch_left in zip(object_lefts, patch_lefts):
        rgb = create_texture(*SIZE)
        patch = np.s_[PATCH_ROWS, patch_left : patch_left + PATCH_WIDTH_PX]
        rgb[patch] = DARK_LEVEL
        mask = np.zeros(SIZE, bool)
        mask[30 : PATCH_ROWS.stop, object_left : object_left + OBJECT_WIDTH_PX] = True
        mask[parked_window] = True
        result = inpainter.step(paste_occluder(rgb, mask), mask)
    return np.median(result.rgb[patch])


def test_patch_that_stays_while_its_object_moves_is_kept():
    assert inpaint_patch([60, 60 - STEP_PX], [90, 90]) == DARK_LEVEL


def test_shadow_of_a_parked_object_is_removed_while_another_passes():
    level = inpaint_patch([60, 60 - STEP_PX], [90, 90], parked_window=np.s_[20:72, 100:190])
    assert level == pytest.approx(LIT_LEVEL, abs=15)


@pytest.mark.parametrize(
    ("object_lefts", "patch_lefts"),
    [
        pytest.param([60, 60 - STEP_PX], [90, 90 - STEP_PX], id="moving-object"),
        pytest.param([60, 60], [90, 90], id="parked-object"),
        pytest.param([60, 61], [91, 91], id="unsteady-mask"),
        pytest.param([STEP_PX, 0], [36, 36], id="truncated-object"),
    ],
)
def test_patch_that_may_be_a_shadow_is_removed(object_lefts, patch_lefts):
    assert inpaint_patch(object_lefts, patch_lefts) == pytest.approx(LIT_LEVEL, abs=15)
