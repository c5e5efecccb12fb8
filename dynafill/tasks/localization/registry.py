"""The image descriptors by name. `--help` imports this module, so it must import neither PyTorch nor NumPy."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

from dynafill.common.errors import DynaFillError

if TYPE_CHECKING:
    from dynafill.tasks.localization.descriptors.base import ImageDescriptor


class DescriptorSpec(NamedTuple):
    """A descriptor that users select as NAME, or as NAME:ARGUMENT:... if it has parameters."""

    factory: str  # "module:function", which takes one string for each parameter and returns an `ImageDescriptor`
    parameter_names: tuple[str, ...] = ()  # Only the last argument may contain a colon.
    has_local_features: bool = False  # whether its matches are re-ranked


_PACKAGE = "dynafill.tasks.localization.descriptors"

DESCRIPTORS = {
    "dino": DescriptorSpec(f"{_PACKAGE}.dino:DinoDescriptor", has_local_features=True),
    "densevlad": DescriptorSpec(f"{_PACKAGE}.dense_sift:create_dense_vlad"),
    "densevlad-paper": DescriptorSpec(f"{_PACKAGE}.dense_sift:create_paper_dense_vlad"),
    "vgg19": DescriptorSpec(f"{_PACKAGE}.torchvision_models:create_vgg19_descriptor"),
    "alexnet": DescriptorSpec(f"{_PACKAGE}.torchvision_models:create_alexnet_descriptor"),
    "googlenet": DescriptorSpec(f"{_PACKAGE}.torchvision_models:create_googlenet_descriptor"),
    "timm": DescriptorSpec(f"{_PACKAGE}.timm_models:create_timm_descriptor", ("MODEL", "LAYER")),
    "nin": DescriptorSpec(f"{_PACKAGE}.nin:create_nin_descriptor", ("FILE",)),
}
DEFAULT_DESCRIPTOR = "dino"


def format_descriptor_choices() -> str:
    """Return the descriptors for a help text or an error message: "dino, ..., timm:MODEL:LAYER or nin:FILE"."""
    usages = [":".join([name, *spec.parameter_names]) for name, spec in DESCRIPTORS.items()]
    return f"{', '.join(usages[:-1])} or {usages[-1]}"


def normalize_descriptor_name(text: str) -> str:
    """Return `text` with its registry key in lower case, or raise `DynaFillError` if it names no descriptor."""
    key, arguments = _parse_descriptor_name(text)
    return ":".join([key, *arguments])


def has_local_features(name: str) -> bool:
    """Return whether the descriptor `name` computes the local features that re-ranking needs."""
    key, _ = _parse_descriptor_name(name)
    return DESCRIPTORS[key].has_local_features


def create_descriptor(name: str) -> "ImageDescriptor":
    """Return the descriptor `name`, with its pretrained weights loaded."""
    key, arguments = _parse_descriptor_name(name)
    factory = pkgutil.resolve_name(DESCRIPTORS[key].factory)
    return factory(*arguments)


def _parse_descriptor_name(text: str) -> tuple[str, list[str]]:
    """Split `text` into a key of `DESCRIPTORS` and the arguments of its factory."""
    key, separator, remainder = text.strip().partition(":")
    key = key.lower()
    if key in DESCRIPTORS:
        parameter_count = len(DESCRIPTORS[key].parameter_names)
        arguments = remainder.split(":", parameter_count - 1) if separator else []
        if len(arguments) == parameter_count and all(arguments):
            return key, arguments
    raise DynaFillError(f"unknown descriptor {text!r}: choose from {format_descriptor_choices()}")
