"""Derivatives of a formula, as formulas, by forward-mode rules on the primitives."""

from fractions import Fraction
from functools import cache

from conformance.catalog.formula import IMAGINARY_UNIT, Expr, argument, node, number, substitute

ZERO, ONE = number(0), number(1)
# No closed form: the arithmetics take a difference at twice the precision.
NUMERIC = "numeric"

# The partial derivatives of f(x) or f(x, y), in forms that do not cancel.
SLOPES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "rint", "binade"), ("0",)),
    "abs": ("sign(x)",),
    "copysign": ("sign(x) * copysign(1, y)", "0"),
    "sqrt": ("1 / (2 * f)",),
    "cbrt": ("1 / (3 * f * f)",),
    "pow": ("y * pow(x, y - 1)", "0 if x == 0 and real(y) > 0 else f * log(x)"),
    "exp": ("f",),
    "exp2": ("f * log(2)",),
    "expm1": ("exp(x)",),
    "log": ("1 / x",),
    "log2": ("1 / (x * log(2))",),
    "log10": ("1 / (x * log(10))",),
    "log1p": ("1 / (1 + x)",),
    "sin": ("cos(x)",),
    "cos": ("-sin(x)",),
    "tan": ("1 + f * f",),
    "sinpi": ("pi * cospi(x)",),
    "cospi": ("-pi * sinpi(x)",),
    "asin": ("1 / sqrt(1 - x * x)",),
    "acos": ("-1 / sqrt(1 - x * x)",),
    "atan": ("1 / (1 + x * x)",),
    "atan2": ("y / (x * x + y * y)", "-x / (x * x + y * y)"),
    "sinh": ("cosh(x)",),
    "cosh": ("sinh(x)",),
    "tanh": ("sech(x) * sech(x)",),
    "sech": ("-f * tanh(x)",),
    "asinh": ("1 / sqrt(1 + x * x)",),
    "acosh": ("1 / (sqrt(x - 1) * sqrt(x + 1))",),
    "atanh": ("1 / (1 - x * x)",),
    "erf": ("2 / sqrt(pi) * exp(-x * x)",),
    "erfc": ("-2 / sqrt(pi) * exp(-x * x)",),
    "erfcx": ("2 * x * f - 2 / sqrt(pi)",),
    "erfinv": ("sqrt(pi) / 2 * exp(f * f)",),
    "erfcinv": ("-sqrt(pi) / 2 * exp(f * f)",),
    "gamma": ("f * digamma(x)",),
    "lgamma": ("digamma(x)",),
    "digamma": ("polygamma(1, x)",),
    "polygamma": ("0", "polygamma(x + 1, y)"),
    "zeta": (NUMERIC, "-x * zeta(x + 1, y)"),
    "gammainc": (NUMERIC, "exp((x - 1) * log(y) - y - lgamma(x))"),
    "gammaincc": (NUMERIC, "-exp((x - 1) * log(y) - y - lgamma(x))"),
    "i0": ("i1(x)",),
    "i1": ("i0(x) - f / x",),
    "i0e": ("i1e(x) - sign(x) * f",),
    "i1e": ("i0e(x) - f / x - sign(x) * f",),
    "k0": ("-k1(x)",),
    "k1": ("-k0(x) - f / x",),
    "k0e": ("f - k1e(x)",),
    "k1e": ("f - k0e(x) - f / x",),
    "j0": ("-j1(x)",),
    "j1": ("j0(x) - f / x",),
    "y0": ("-y1(x)",),
    "y1": ("y0(x) - f / x",),
    "airy_ai": ("airy_ai_prime(x)",),
    "airy_ai_prime": ("x * airy_ai(x)",),
}
_COMPLEMENTS = {"gammainc": "gammaincc", "gammaincc": "gammainc"}
# These are linear over the reals only, so their rules take the direction d.
_ON_COMPLEX = {
    "real": "real(d)",
    "imag": "imag(d)",
    "conj": "conj(d)",
    "abs": "real(conj(x) * d) / f",
    "angle": "imag(d / x)",
}


def add(a: Expr, b: Expr) -> Expr:
    return b if a is ZERO else a if b is ZERO else node("+", a, b)


def subtract(a: Expr, b: Expr) -> Expr:
    return a if b is ZERO else negate(b) if a is ZERO else node("-", a, b)


def negate(a: Expr) -> Expr:
    return ZERO if a is ZERO else node("neg", a)


def multiply(a: Expr, b: Expr) -> Expr:
    return ZERO if ZERO in (a, b) else b if a is ONE else a if b is ONE else node("*", a, b)


def divide(a: Expr, b: Expr) -> Expr:
    return ZERO if a is ZERO else node("/", a, b)


@cache
def partial(formula: Expr, index: int) -> Expr:
    """The derivative of a primitive's node by one of its operands."""
    base, *orders = formula.op.split("'")
    rule = NUMERIC if orders else SLOPES[base][index]
    if base == "pow" and index == 0 and isinstance(power := formula.operands[1].value, Fraction):
        lower = {1: ONE, 2: formula.operands[0]}.get(int(power)) if power.denominator == 1 else None
        return multiply(number(power), lower or node("pow", formula.operands[0], number(power - 1)))
    if rule != NUMERIC:
        return substitute(rule, {"f": formula, **dict(zip("xy", formula.operands, strict=False))})
    direct = node(f"{formula.op}'{index}", *formula.operands)
    if formula.op not in _COMPLEMENTS:
        return direct
    # Differences of a value near 1 would cancel. `pick` is an `if` that is no kink.
    complement = negate(node(f"{_COMPLEMENTS[base]}'{index}", *formula.operands))
    return node("pick", node(">", formula, number(Fraction(9, 11))), complement, direct)


@cache
def differentiate(formula: Expr, name: str, direction: Expr = ONE, *, is_complex: bool = False) -> Expr:
    """The rate of change when the argument `name` moves along `direction`."""
    if not formula.operands:
        return direction if formula is argument(name) else ZERO
    branches = formula.op in ("if", "pick")
    operands = formula.operands[branches:]
    rates = [differentiate(operand, name, direction, is_complex=is_complex) for operand in operands]
    if all(rate is ZERO for rate in rates):
        return ZERO
    if branches:
        return node(formula.op, formula.operands[0], *rates)
    if is_complex and formula.op in _ON_COMPLEX:
        return substitute(_ON_COMPLEX[formula.op], {"x": operands[0], "f": formula, "d": rates[0]})
    match formula.op:
        case "+":
            return add(*rates)
        case "-":
            return subtract(*rates)
        case "neg":
            return negate(*rates)
        case "*":
            return add(multiply(rates[0], operands[1]), multiply(operands[0], rates[1]))
        case "/":
            return divide(subtract(rates[0], multiply(formula, rates[1])), operands[1])
        case "real" | "conj":
            return rates[0]
        case "imag" | "angle":
            return ZERO
    total = ZERO
    for index, rate in enumerate(rates):
        if rate is not ZERO:
            total = add(total, multiply(partial(formula, index), rate))
    return total


@cache
def is_holomorphic(formula: Expr) -> bool:
    return not any(part.op in _ON_COMPLEX for part in formula.walk())


def pull_back(formula: Expr, name: str, cotangent: Expr, *, is_complex: bool) -> Expr:
    """The gradient in reverse mode: `cotangent * conj(f')` where the formula is holomorphic."""
    slope = differentiate(formula, name, is_complex=is_complex)
    if not is_complex:
        return multiply(cotangent, slope)
    if is_holomorphic(formula):
        return ZERO if slope is ZERO else multiply(cotangent, node("conj", slope))
    slopes = slope, differentiate(formula, name, IMAGINARY_UNIT, is_complex=True)
    real, imag = (ZERO if s is ZERO else node("real", multiply(node("conj", cotangent), s)) for s in slopes)
    return add(real, multiply(IMAGINARY_UNIT, imag))


def push_forward(formula: Expr, name: str, tangent: Expr, *, is_complex: bool) -> Expr:
    if is_complex and not is_holomorphic(formula):
        return differentiate(formula, name, tangent, is_complex=True)
    return multiply(tangent, differentiate(formula, name, is_complex=is_complex))


def switches(formula: Expr) -> list[tuple[Expr, bool]]:
    """Expressions that are zero where the formula changes branch, each with whether that is at an `==`."""
    smooth = {part.operands[0] for part in formula.walk() if part.op == "pick"}
    found = []
    for part in formula.walk():
        if part.is_condition and part not in smooth and part.op not in ("and", "or", "not"):
            if len(part.operands) == 2:
                found.append((subtract(*part.operands), part.op in ("==", "!=")))
        elif part.op == "sign":
            found.append((part.operands[0], False))
        elif part.op in ("floor", "ceil", "trunc", "rint"):
            at = add(part.operands[0], number(Fraction(part.op == "rint", 2)))
            found.append((subtract(at, node("floor", at)), False))
    return found
