"""The names of the descriptors."""

import pytest

from dynafill.common.errors import DynaFillError
from dynafill.tasks.localization.registry import normalize_descriptor_name


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        (" DenseVLAD ", "densevlad"),
        ("TIMM:resnet50:Layer3", "timm:resnet50:Layer3"),
        (r"nin:C:\Weights\nin.pt", r"nin:C:\Weights\nin.pt"),
    ],
)
def test_descriptor_name_is_case_insensitive_except_for_its_arguments(text, expected_name):
    assert normalize_descriptor_name(text) == expected_name


@pytest.mark.parametrize("text", ["", "netvlad", "dino:", "dino:large", "nin", "nin:", "timm:resnet50", "timm::layer3"])
def test_invalid_descriptor_name_is_rejected_with_the_choices(text):
    with pytest.raises(DynaFillError, match=r"unknown descriptor .* googlenet, timm:MODEL:LAYER or nin:FILE"):
        normalize_descriptor_name(text)
