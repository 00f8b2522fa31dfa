"""Formulas: a small part of Python's expression syntax, read into a graph and never executed as Python."""

import ast
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from conformance.errors import UsageError, require_known, unknown
from conformance.program.graph import (
    CONSTANTS,
    FORMAT_CONSTANTS,
    IMAGINARY_UNIT,
    PREDICATES,
    Expr,
    argument,
    node,
    number,
)
from conformance.program.primitives import ARITIES

MAX_LENGTH = 2000
MAX_DEPTH = 40
MAX_NODES = 400
MAX_DECIMAL_EXPONENT = 400

# Shorthands, in terms of x and y.
DEFINITIONS = {
    "max": "x if x >= y else y",
    "min": "x if x <= y else y",
    "hypot": "sqrt(x * x + y * y)",
    "sigmoid": "1 / (1 + exp(-x))",
    "ndtr": "erfc(-x / sqrt(2)) / 2",
    "isfinite": "not (isnan(x) or isinf(x))",
    "isinteger": "isfinite(x) and x == floor(x)",
    "isodd": "isinteger(x) and abs(x) >= 1 and not isinteger(x / 2)",
}
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "pow", ast.FloorDiv: "//", ast.Mod: "%",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.USub: "neg", ast.Invert: "~", ast.Not: "not", ast.And: "and", ast.Or: "or",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip


@lru_cache(4096)
def syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a formula may have {MAX_LENGTH} characters, and this one has {len(text)}")
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"cannot read the formula {text!r}: {getattr(error, 'msg', error)}") from None
    except (RecursionError, MemoryError):
        raise UsageError(f"a formula may nest {MAX_DEPTH} deep") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [part for parent in level for part in ast.iter_child_nodes(parent) if isinstance(part, ast.expr)]
    if level:
        raise UsageError(f"a formula may nest {MAX_DEPTH} deep")
    return tree


def parse(text: str, arguments: Sequence[str]) -> Expr:
    return _parse(text, tuple(arguments))


@lru_cache(4096)
def _parse(text: str, arguments: tuple[str, ...]) -> Expr:
    formula = substitute(text, {name: argument(name) for name in arguments})
    if sum(1 for _ in formula.walk()) > MAX_NODES:
        raise UsageError(f"a formula may have {MAX_NODES} distinct parts")
    return formula


def substitute(text: str, bound: Mapping[str, Expr]) -> Expr:
    """The formula, with its names standing for these expressions."""
    text = " ".join(text.split())
    return _FormulaReader(text, bound).read(syntax_tree(text))


class _FormulaReader:
    def __init__(self, text: str, bound: Mapping[str, Expr]) -> None:
        # The text is one line, and the tree's offsets count its bytes.
        self.utf8, self.bound = text.encode(), bound

    def read(self, tree: ast.expr) -> Expr:
        match tree:
            case ast.Constant(value=int() | float() | complex() as value) if not isinstance(value, bool):
                return self._number(tree, value)
            case ast.Name(id=name) if name in self.bound:
                return self.bound[name]
            case ast.Name(id=name):
                if name not in (*CONSTANTS, *FORMAT_CONSTANTS):
                    raise unknown("name", name, [*self.bound, *CONSTANTS, *FORMAT_CONSTANTS])
                return node("constant", value=name)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._value(operand)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return node("not", self._condition(operand))
            case ast.UnaryOp(op=op, operand=operand):
                return node(_OPERATORS[type(op)], self._value(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return node(_OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.BoolOp(op=op, values=values):
                return _chain(_OPERATORS[type(op)], [self._condition(value) for value in values])
            case ast.Compare(left=left, ops=ops, comparators=rest) if all(type(op) in _OPERATORS for op in ops):
                sides = [self._value(side) for side in (left, *rest)]
                return _chain("and", [node(_OPERATORS[type(op)], *sides[i : i + 2]) for i, op in enumerate(ops)])
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return node("if", self._condition(test), self._value(body), self._value(orelse))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self._call(name, [self._value(arg) for arg in args])
        raise UsageError(f"{ast.unparse(tree)!r} is not allowed in a formula")

    def _value(self, tree: ast.expr) -> Expr:
        value = self.read(tree)
        return node("if", value, number(1), number(0)) if value.is_condition else value

    def _condition(self, tree: ast.expr) -> Expr:
        value = self.read(tree)
        return value if value.is_condition else node("!=", value, number(0))

    def _number(self, tree: ast.expr, value: complex) -> Expr:
        # From the source text: 0.01 means one hundredth, not the float nearest to it.
        written = str(value) if isinstance(value, int) else self.utf8[tree.col_offset : tree.end_col_offset].decode()
        decimal = Decimal(written.rstrip("jJ")) if len(written.lower().partition("e")[2]) < 9 else None
        if decimal is None or abs(decimal.adjusted()) > MAX_DECIMAL_EXPONENT:
            raise UsageError(f"a number in a formula may have a decimal exponent of up to {MAX_DECIMAL_EXPONENT}")
        exact = number(Fraction(decimal))
        return node("*", exact, IMAGINARY_UNIT) if isinstance(value, complex) else exact

    def _call(self, name: str, operands: list[Expr]) -> Expr:
        arities = ARITIES | dict.fromkeys(PREDICATES, 1)
        arities |= {key: 2 if key in ("max", "min", "hypot") else 1 for key in DEFINITIONS}
        require_known("function", name, arities)
        if len(operands) != arities[name]:
            raise UsageError(f"{name} takes {arities[name]} argument(s), not {len(operands)}")
        if name in DEFINITIONS:
            return substitute(DEFINITIONS[name], dict(zip("xy", operands, strict=False)))
        return node(name, *operands)


def _chain(op: str, operands: list[Expr]) -> Expr:
    if len(operands) > MAX_DEPTH:
        raise UsageError(f"a formula may chain {MAX_DEPTH} conditions")
    return operands[0] if len(operands) == 1 else node(op, _chain(op, operands[:-1]), operands[-1])
