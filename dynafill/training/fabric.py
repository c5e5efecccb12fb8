"""Imports Lightning Fabric without torchmetrics.

Fabric imports torchmetrics, if it is installed, only to compare its version. That also loads torchvision, transformers
and Matplotlib, which take 3 s in each process of a run.
"""

import sys

sys.modules.setdefault("torchmetrics", None)  # type: ignore[arg-type]  # None makes the import raise ImportError.
try:
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
    from lightning_fabric.utilities import suggested_max_num_workers
finally:
    if sys.modules["torchmetrics"] is None:
        del sys.modules["torchmetrics"]

__all__ = ["Fabric", "LightningEnvironment", "SLURMEnvironment", "suggested_max_num_workers"]
