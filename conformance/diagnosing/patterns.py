"""Well-known unstable expressions, each with a stable one that is the same maths.

Both are written in Python's syntax. `x`, `y` and `z` stand for any value, `+` and `*` match in either order, and casts
and reshapes are ignored. A stable expression may call what `STABLE` lists. Of patterns that match, the first is used.
"""

from collections.abc import Callable, Sequence

from conformance.program.arrays import formulas
from conformance.program.arrays.node import Node, apply, cast, stop_gradient, where
from conformance.program.arrays.reducing import reduce

PATTERNS = (
    ("log(1 / (1 + exp(-x)))", "logsigmoid(x)"),
    ("log(1 - sigmoid(x))", "logsigmoid(-x)"),
    ("log(sigmoid(x))", "logsigmoid(x)"),
    ("log(exp(x) / sum(exp(x)))", "log_softmax(x)"),
    ("log(sum(exp(x)))", "logsumexp(x)"),
    ("log(exp(x) + exp(y))", "logaddexp(x, y)"),
    ("log(1 + exp(x))", "softplus(x)"),
    ("log1p(exp(x))", "softplus(x)"),
    ("mean(square(x)) - square(mean(x))", "var(x)"),
    ("exp(x) / sum(exp(x))", "softmax(x)"),
    ("exp(x) / (1 + exp(x))", "sigmoid(x)"),
    ("1 / (1 + exp(-x))", "sigmoid(x)"),
    ("sqrt(square(x) + square(y) + square(z))", "hypot(hypot(x, y), z)"),
    ("sqrt(square(x) + square(y))", "hypot(x, y)"),
    ("log(1 + x)", "log1p(x)"),
    ("log(1 - x)", "log1p(-x)"),
    ("exp(x) - 1", "expm1(x)"),
    ("1 - exp(x)", "-expm1(x)"),
    ("1 - sigmoid(x)", "sigmoid(-x)"),
    ("1 - erf(x)", "erfc(x)"),
    ("1 - cos(x)", "2 * square(sin(x / 2))"),
)

Axes = Sequence[int]


def _log_softmax(axes: Axes, x: Node) -> Node:
    shifted = formulas.less_peak(x, axes)
    return shifted - apply("log", reduce("sum", apply("exp", shifted), axes))


def _softmax(axes: Axes, x: Node) -> Node:
    weights = apply("exp", formulas.less_peak(x, axes))
    return weights / reduce("sum", weights, axes)


def _softplus(axes: Axes, x: Node) -> Node:
    return apply("maximum", x, cast(0, x.fmt)) + apply("log1p", apply("exp", -apply("abs", x)))


def _hypot(axes: Axes, x: Node, y: Node) -> Node:
    larger = stop_gradient(apply("maximum", apply("abs", x), apply("abs", y)))
    scale = where(larger > 0, larger, 1)
    return scale * apply("sqrt", apply("square", x / scale) + apply("square", y / scale))


def _plain(name: str) -> Callable[..., Node]:
    return lambda axes, *operands: apply(name, *operands)


# Each takes the axes of the pattern's sum, then its operands.
STABLE: dict[str, Callable[..., Node]] = {
    "logsigmoid": lambda axes, x: -_softplus(axes, -x),
    "log_softmax": _log_softmax,
    "softmax": _softmax,
    "logsumexp": lambda axes, x: formulas.logsumexp(x, axes),
    "softplus": _softplus,
    "logaddexp": lambda axes, x, y: formulas.logaddexp(x, y),
    "var": lambda axes, x: formulas.variance(x, axes, 0),
    "hypot": _hypot,
    **{name: _plain(name) for name in ("sigmoid", "log1p", "expm1", "erfc", "square", "sin")},
}

# How a library spells a call whose arguments go in the place of `{}`. By default it is `USUAL`, with the same name.
USUAL = {"torch": "torch.{name}({})", "jax": "jax.numpy.{name}({})", "numpy": "numpy.{name}({})"}
SPELLINGS = {
    "torch": {
        **{name: f"torch.nn.functional.{name}({{}})" for name in ("logsigmoid", "softplus")},
        **{name: f"torch.{name}({{}}, dim)" for name in ("log_softmax", "softmax", "logsumexp")},
        "var": "torch.var({}, dim, correction=0)",
    },
    "jax": {
        **{name: f"jax.nn.{name}({{}})" for name in ("softplus", "sigmoid")},
        **{name: f"jax.nn.{name}({{}}, axis)" for name in ("log_softmax", "softmax", "logsumexp")},
        "logsigmoid": "jax.nn.log_sigmoid({})",
        "var": "jax.numpy.var({}, axis)",
        "erfc": "jax.scipy.special.erfc({})",
    },
    "numpy": {
        **{name: f"scipy.special.{name}({{}}, axis)" for name in ("log_softmax", "softmax", "logsumexp")},
        "logsigmoid": "scipy.special.log_expit({})",
        "softplus": "numpy.logaddexp(0, {})",
        "sigmoid": "scipy.special.expit({})",
        "var": "numpy.var({}, axis)",
        "erfc": "scipy.special.erfc({})",
    },
}
