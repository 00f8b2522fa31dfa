"""The elementwise operators."""

import functools
import math
from collections.abc import Callable
from typing import Any

from conformance.formats import Format
from conformance.libraries.onnx.file import Unreadable, format_for
from conformance.libraries.onnx.step import known, opset
from conformance.program.arrays import formulas, moving
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.functions import FUNCTIONS
from conformance.program.arrays.node import BOOL, Node, Operand, apply, cast, where
from conformance.tracing.functions import ELEMENTWISE

# Under the name that the other libraries have for them, which is the same in lower case unless it is given.
_SHARED = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p "
    "Mul Neg Not Or Reciprocal Relu Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Xor"
)
_RENAMED = {
    "GreaterOrEqual": "ge", "LessOrEqual": "le", "Round": "rint", "BitwiseAnd": "and", "BitwiseOr": "or",
    "BitwiseXor": "xor", "BitwiseNot": "not",
}  # fmt: skip


def _of_many(op: str) -> Callable[..., Node]:
    return lambda *operands: functools.reduce(functools.partial(apply, op), operands)


def _sum(*operands: Node) -> Node:
    return _of_many("+")(*map(widened, operands))


def _power(x: Node, y: Node) -> Node:
    if y.size == 1 and y.ndim <= x.ndim:
        y = moving.reshape(y, ())
    return formulas.power(x, y)


def _mod(x: Node, y: Node, fmod: int = 0) -> Node:
    rest = formulas.truncated_remainder(x, y) if fmod else formulas.remainder(x, y)
    if not x.fmt.inexact:
        return rest
    # The formula would multiply an infinite divisor by a quotient of 0.
    beyond = x if fmod else where(apply("!=", x, 0) & apply("!=", x < 0, y < 0), y, x)
    return where(apply("isinf", y) & ~apply("isinf", x) & ~apply("isnan", x), beyond, rest)


def _is_infinite(x: Node, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    return apply("isinf", x) & where(x > 0, bool(detect_positive), bool(detect_negative))


def converted(x: Node, fmt: Format, saturate: int = 1) -> Node:
    """ONNX has rules of its own for what a float of 8 bits or fewer cannot hold."""
    if fmt.kind != "float" or fmt.bits > 8:
        return cast(x, fmt)
    x = widened(x)
    if not fmt.has_nan:
        x = where(apply("isnan", x), 0, x)
    if saturate or not fmt.has_nan:
        return cast(formulas.clip(x, -fmt.largest, fmt.largest), fmt)
    overflows = apply("abs", x) > fmt.largest + float(fmt.ulp(fmt.largest)) / 2
    return cast(x if fmt.has_infinity else where(overflows, math.nan, x), fmt)


def _clip(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    return formulas.clip(x, min, max)


def _dropout(x: Node, ratio: Node | float | None = None, training_mode: Node | None = None, seed: int = 0) -> Any:
    if training_mode and known(training_mode) and (ratio is None or known(ratio)):
        raise Unreadable("it draws random numbers, so there is no one right answer; export the model after .eval()")
    return x, moving.full(x.shape, True, BOOL if opset() >= 10 else x.fmt)


def gelu(x: Node, approximate: str = "none") -> Node:
    x = widened(x)
    if approximate == "tanh":
        return x * 0.5 * (apply("tanh", (x + formulas.power(x, 3) * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def _elu(x: Node, alpha: float = 1.0) -> Node:
    return where(x > 0, x, apply("expm1", widened(x)) * alpha)


def _softplus(x: Node) -> Node:
    smooth: Node = FUNCTIONS["softplus"](widened(x))
    return smooth


RULES: dict[str, Callable[..., Any]] = {
    **{name: ELEMENTWISE[name.lower()] for name in _SHARED.split()},
    **{name: ELEMENTWISE[shared] for name, shared in _RENAMED.items()},
    "Div": lambda x, y: x / y if x.fmt.inexact else formulas.truncated_divide(x, y),
    "Pow": _power,
    "Mod": _mod,
    "Max": _of_many("maximum"),
    "Min": _of_many("minimum"),
    "Sum": _sum,
    "Mean": lambda *operands: _sum(*operands) / len(operands),
    "BitShift": lambda x, y, direction: apply("<<" if direction == "LEFT" else ">>", x, y),
    "IsInf": _is_infinite,
    "Where": where,
    "Clip": _clip,
    "Dropout": _dropout,
    # The mode of rounding is only for a dtype that is not supported.
    "Cast": lambda x, to, saturate=1, round_mode="": converted(x, format_for(to), saturate),
    "CastLike": lambda x, like, saturate=1, round_mode="": converted(x, like.fmt, saturate),
    # ONNX's own bodies of these overflow or cancel, where a library's function does not.
    "Softplus": _softplus,
    "Elu": _elu,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: _elu(x, alpha) * gamma,
    "Celu": lambda x, alpha=1.0: where(x > 0, x, apply("expm1", widened(x) / alpha) * alpha),
    # Older opsets have no body for these.
    "Gelu": gelu,
    "LeakyRelu": lambda x, alpha=0.01: where(x < 0, x * alpha, x),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: formulas.clip(widened(x) * alpha + beta, 0, 1),
}
