"""The elementwise functions, under every name that PyTorch, JAX and NumPy give them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from conformance.formats import Format
from conformance.program.arrays import formulas
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import BOOL, Node, Operand, apply, cast, constant, promoted, where
from conformance.program.primitives import FUNCTIONS

Builder = Callable[..., Node]


def _formula(text: str) -> Builder:
    return lambda *operands: formulas.formula(text, dict(zip("xy", map(widened, operands), strict=False)))


def _logical(op: str) -> Builder:
    return lambda *operands: apply(op, *(cast(operand, BOOL) for operand in operands))


def _of_floats(op: str) -> Builder:
    """An integer is whole already."""
    return lambda x: apply(op, x) if x.fmt.inexact else x


def _sign(x: Node) -> Node:
    if x.fmt.kind == "complex":
        return where(apply("==", x, 0), 0, x / apply("abs", x))
    return x if x.fmt is BOOL else apply("sign", x)


def _ignoring_nan(op: str) -> Builder:
    return lambda x, y: where(apply("isnan", x), y, where(apply("isnan", y), x, apply(op, x, y)))


_TABLE: dict[str, Builder] = {
    **{name: partial(apply, name) for name in (*FUNCTIONS, "isnan", "isinf", "signbit", "square", "complex")},
    **{f"arc{name}": partial(apply, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{name: _of_floats(name) for name in ("floor", "ceil", "trunc")},
    "add add_any": partial(apply, "+"),
    "sub subtract": partial(apply, "-"),
    "mul multiply": partial(apply, "*"),
    "divide true_divide": partial(apply, "/"),
    "neg negative": partial(apply, "neg"),
    "positive": lambda x: x,
    "absolute fabs": partial(apply, "abs"),
    "conjugate conj_physical _conj_physical": partial(apply, "conj"),
    "sign sgn": _sign,
    "rint": _of_floats("rint"),
    "pow power float_power": formulas.power,
    "reciprocal": lambda x: 1 / x,
    "floor_divide": formulas.floor_divide,
    "remainder": formulas.remainder,
    "fmod rem": formulas.truncated_remainder,
    "maximum": partial(apply, "maximum"),
    "minimum": partial(apply, "minimum"),
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "relu": lambda x: apply("maximum", x, 0),
    "sigmoid logistic expit": partial(apply, "sigmoid"),
    "logaddexp": formulas.logaddexp,
    "eq equal": partial(apply, "=="),
    "ne not_equal": partial(apply, "!="),
    "lt less": partial(apply, "<"),
    "le less_equal": partial(apply, "<="),
    "gt greater": partial(apply, ">"),
    "ge greater_equal": partial(apply, ">="),
    "isfinite is_finite": _formula("isfinite(x)"),
    "logical_and": _logical("&"),
    "logical_or": _logical("|"),
    "logical_xor": _logical("^"),
    "logical_not": _logical("~"),
    "and bitwise_and": partial(apply, "&"),
    "or bitwise_or": partial(apply, "|"),
    "xor bitwise_xor": partial(apply, "^"),
    "not bitwise_not invert": partial(apply, "~"),
    "shift_left left_shift bitwise_left_shift __lshift__": partial(apply, "<<"),
    "shift_right_arithmetic right_shift bitwise_right_shift __rshift__": partial(apply, ">>"),
    "population_count": partial(apply, "popcount"),
    "rsqrt": _formula("1 / sqrt(x)"),
    "hypot": _formula("hypot(x, y)"),
    "ndtr": _formula("ndtr(x)"),
    "ndtri": _formula("-sqrt(2) * erfcinv(2 * x)"),
    "deg2rad radians": lambda x: x * (math.pi / 180),
    "rad2deg degrees": lambda x: x * (180 / math.pi),
    "erf_inv": partial(apply, "erfinv"),
    "gammaln": partial(apply, "lgamma"),
    "psi": partial(apply, "digamma"),
    "igamma": partial(apply, "gammainc"),
    "igammac": partial(apply, "gammaincc"),
    **{f"bessel_{name} modified_bessel_{name}": partial(apply, name) for name in FUNCTIONS if name[1:2] in ("0", "1")},
    **{f"scaled_modified_bessel_k{order}": partial(apply, f"k{order}e") for order in "01"},
}
ELEMENTWISE = {name: builder for names, builder in _TABLE.items() for name in names.split()}


def elementwise(name: str, operands: Sequence[Operand], result: Format) -> Node:
    """The operands take the result's dtype first, unless that is of a lower kind, as for a comparison."""
    fmt = promoted(*operands)
    if result is not BOOL and (result.kind == "complex") == (fmt.kind == "complex"):
        fmt = result
    if name in ("eq", "ne", "equal", "not_equal") and fmt.inexact:
        operands = [each if isinstance(each, Node) else constant(fmt.array(each), fmt) for each in operands]
    return ELEMENTWISE[name](*(cast(operand, fmt) for operand in operands))
