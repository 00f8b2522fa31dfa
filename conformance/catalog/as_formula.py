"""Reductions and products as array formulas, which give their second derivatives and their further parameters."""

import re

from conformance.catalog.array_formula import Argument, ArrayFormula, Shape
from conformance.catalog.array_ops import Product, Reduction
from conformance.results import Params

# Each reduces `x` along `axes`, and keeps those axes if `keep` is true.
_VARIANCE = "sum(square(x - mean(x, axes, True)), axes, keep) / (count(x, axes) - correction)"
_LOG_SOFTMAX = "shifted = x - peak(x, axes)\nshifted - log(sum(exp(shifted), axes, True))"
_NORM = """
size = abs(x)
extreme = max(size, axes, True) if ord > 0 else min(size, axes, True)
scale = stop_gradient(where(extreme == 0, 1, extreme))
norm = extreme if abs(ord) == inf else sum((size / scale) ** ord, axes, True) ** (1 / ord) * scale
norm if keep else squeeze(norm, axes)
"""
_REDUCTIONS = {
    **{name: f"{name}(x, axes, keep)" for name in ("sum", "mean", "prod", "min", "max", "logsumexp")},
    "var": _VARIANCE,
    "std": f"sqrt({_VARIANCE})",
    "vector_norm": _NORM,
    "l2_loss": "sum(square(x), axes, keep) / 2",
    "cumulative_sum": "cumsum(x, axes[0])",
    "cumulative_prod": "cumprod(x, axes[0])",
    "softmax": "softmax(x, axes[0])",
    "log_softmax": _LOG_SOFTMAX,
}


def _written(values: Params) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def of_reduction(op: Reduction, name: str, shape: Shape, axes: Shape, keep: bool, params: Params) -> ArrayFormula:
    """For one call, whose parameters are `params`."""
    term = re.sub(r"\b(max|min)\(", r"\1imum(", " ".join(op.term.split()))
    given = {key: float(value) if value in ("inf", "-inf") else value for key, value in params.items()}
    values = {"size": shape, "axes": axes, "keep": keep, "correction": 0, "ord": 2} | given
    return ArrayFormula(
        name=op.name,
        formula=f"sum({term}, axes, keep)" if term else _REDUCTIONS[op.function],
        arguments={"x": Argument(shape="*size")},
        parameters=_written(given),
        calls={name: _written(values)},
    )


def of_product(op: Product, name: str, shapes: tuple[Shape, Shape], params: Params) -> ArrayFormula:
    def operand(side: str) -> str:
        if not params.get(f"{op.form}_{side}"):
            return side
        return f"adjoint({side})" if op.form == "adjoint" else f"conj(adjoint({side}))"

    return ArrayFormula(
        name=op.name,
        formula="sum(conj(a) * b, axis)" if op.operands == "vectors" else f"{operand('a')} @ {operand('b')}",
        arguments={side: Argument(shape=f"*size_{side}") for side in "ab"},
        parameters=_written(params),
        calls={name: _written({"size_a": shapes[0], "size_b": shapes[1]})},
    )
