"""What the tracer takes from JAX's modules for extensions, whose names move between releases."""

import jax

from conformance.tracing.hooks import needed_to

with needed_to("import what it needs", jax):
    import jax.extend.core
    from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxpr_as_fun

    # Before JAX 0.10, these were in `jax.core`.
    DebugInfo, jaxprs_in_params = (
        getattr(jax.extend.core, name, None) or getattr(jax.core, name) for name in ("DebugInfo", "jaxprs_in_params")
    )

__all__ = ["ClosedJaxpr", "DebugInfo", "Jaxpr", "Literal", "Var", "jaxpr_as_fun", "jaxprs_in_params"]
