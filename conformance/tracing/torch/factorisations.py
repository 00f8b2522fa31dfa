"""PyTorch's factorisations and solvers as nodes, by operator. The rules are called like those of `operators`."""

from conformance.tracing.torch.operators import Rule

RULES: dict[str, Rule] = {}
