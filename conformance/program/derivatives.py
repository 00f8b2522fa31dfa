"""Derivatives of a formula, as formulas, by forward-mode rules on the primitives."""

from fractions import Fraction
from functools import cache

from conformance.program.formula import substitute
from conformance.program.graph import IMAGINARY_UNIT, Expr, argument, node, number
from conformance.program.primitives import NUMERIC, OPERAND_NAMES, PRIMITIVES

ZERO, ONE = number(0), number(1)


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
    rule = NUMERIC if orders else PRIMITIVES[base].slopes[index]
    if base == "pow" and index == 0 and isinstance(power := formula.operands[1].value, Fraction):
        lower = {1: ONE, 2: formula.operands[0]}.get(int(power)) if power.denominator == 1 else None
        return multiply(number(power), lower or node("pow", formula.operands[0], number(power - 1)))
    if rule != NUMERIC:
        return substitute(rule, {"f": formula, **dict(zip(OPERAND_NAMES, formula.operands, strict=False))})
    direct = node(f"{formula.op}'{index}", *formula.operands)
    if orders or not PRIMITIVES[base].complement:
        return direct
    # Differences of a value near 1 would cancel. `pick` is an `if` that is no kink.
    complement = negate(node(f"{PRIMITIVES[base].complement}'{index}", *formula.operands))
    return node("pick", node(">", formula, number(Fraction(9, 11))), complement, direct)


@cache
def differentiate(formula: Expr, name: str, direction: Expr = ONE, *, is_complex: bool = False) -> Expr:
    """The rate of change when the argument `name` moves along `direction`."""
    if not formula.operands:
        return direction if formula is argument(name) else ZERO
    branches = formula.op in ("if", "pick")
    operands = formula.operands[1:] if branches else formula.operands
    rates = [differentiate(operand, name, direction, is_complex=is_complex) for operand in operands]
    if all(rate is ZERO for rate in rates):
        return ZERO
    if branches:
        return node(formula.op, formula.operands[0], *rates)
    if is_complex and (rule := _rule_along(formula)):
        return substitute(rule, {"x": operands[0], "f": formula, "d": rates[0]})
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
    total = ZERO
    for index, rate in enumerate(rates):
        if rate is not ZERO:
            total = add(total, multiply(partial(formula, index), rate))
    return total


def _rule_along(formula: Expr) -> str:
    return PRIMITIVES[formula.op].along if formula.op in PRIMITIVES else ""


@cache
def is_holomorphic(formula: Expr) -> bool:
    return not any(map(_rule_along, formula.walk()))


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
