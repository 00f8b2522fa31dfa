"""JAX's factorisations and solvers as nodes, by primitive. The rules are called like those of `primitives`."""

from conformance.tracing.jax.primitives import Rule

RULES: dict[str, Rule] = {}
