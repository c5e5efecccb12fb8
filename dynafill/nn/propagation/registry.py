"""The propagation heads by name. Importing this module does not load PyTorch."""

from typing import NamedTuple

NO_HEAD = "none"
NON_LOCAL_CONFIG_KEYS = frozenset({"neighbours", "normalisation", "reliability", "accelerated", "restore_measurements"})


class HeadSpec(NamedTuple):
    """What generic code needs to know about a propagation head."""

    head_class: str  # "module:Class" of a `PropagationHead`
    config_keys: frozenset[str] = frozenset()  # the configuration keys that only some heads accept


HEADS = {
    "cspn": HeadSpec("dynafill.nn.propagation.cspn:CspnHead"),
    "cspn++": HeadSpec("dynafill.nn.propagation.cspn:CspnPlusPlusHead"),
    "dilated-cspn++": HeadSpec("dynafill.nn.propagation.cspn:DilatedCspnPlusPlusHead"),
    "dspn": HeadSpec("dynafill.nn.propagation.dspn:DspnHead"),
    "nlspn": HeadSpec("dynafill.nn.propagation.non_local:NlspnHead", NON_LOCAL_CONFIG_KEYS | {"guidance_bottleneck"}),
    "dyspn": HeadSpec("dynafill.nn.propagation.dyspn:DyspnHead"),
    "nl3a": HeadSpec("dynafill.nn.propagation.non_local:Nl3aHead", NON_LOCAL_CONFIG_KEYS),
}
