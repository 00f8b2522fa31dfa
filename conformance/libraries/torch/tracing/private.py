"""What the tracer takes from PyTorch under private names. `self_check` tests what they do."""

import torch

from conformance.tracing.hooks import needed_to

with needed_to("import what it needs", torch):
    from torch._decomp import decomposition_table
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["TorchDispatchMode", "decomposition_table", "tree_leaves", "tree_map_only"]
