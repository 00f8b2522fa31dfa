"""Array formulas: named steps in a small part of Python's syntax, read into a graph and never executed as Python.

Sizes and parameters are plain values, so a condition on them picks a branch while the graph is built.
"""

import ast
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from textwrap import dedent
from typing import Any

from conformance.errors import UsageError, require_known, unknown
from conformance.formats import Format
from conformance.program import primitives
from conformance.program.arrays import formulas, moving
from conformance.program.arrays.functions import FUNCTIONS
from conformance.program.arrays.node import Node, apply, cast, where
from conformance.program.arrays.reducing import matmul
from conformance.program.formula import MAX_DECIMAL_EXPONENT, MAX_DEPTH

MAX_LENGTH = 4000
MAX_ELEMENTS = 2**25
_MAX_AXES = 32
_MAX_COUNT = 2048
_CALLABLE: dict[str, Callable[..., Any]] = {name: partial(apply, name) for name in primitives.FUNCTIONS} | FUNCTIONS
_OF_NUMBERS: dict[str, Callable[..., Any]] = {"abs": abs, "maximum": max, "minimum": min}
_MAKE_ARRAYS = ("arange", "eye", "repeat", "resample")
_CONSTANTS = {"inf": math.inf, "nan": math.nan}
_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add), ast.Sub: ("-", operator.sub), ast.Mult: ("*", operator.mul),
    ast.Div: ("/", lambda x, y: Fraction(x) / Fraction(y)), ast.Pow: ("pow", operator.pow),
    ast.FloorDiv: ("//", operator.floordiv), ast.Mod: ("%", operator.mod), ast.MatMult: ("@", operator.matmul),
    ast.BitAnd: ("&", operator.and_), ast.BitOr: ("|", operator.or_),
    ast.Lt: ("<", operator.lt), ast.LtE: ("<=", operator.le), ast.Gt: (">", operator.gt), ast.GtE: (">=", operator.ge),
    ast.Eq: ("==", operator.eq), ast.NotEq: ("!=", operator.ne),
    ast.Is: ("is", operator.is_), ast.IsNot: ("is", operator.is_not),
}  # fmt: skip


@lru_cache(4096)
def _statements(text: str) -> list[ast.stmt]:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"an array formula may have {MAX_LENGTH} characters, and this one has {len(text)}")
    try:
        body = ast.parse(dedent(text).strip()).body
    except (SyntaxError, ValueError) as error:
        line = (getattr(error, "text", None) or text).strip()
        raise UsageError(f"cannot read {line!r}: {getattr(error, 'msg', error)}") from None
    except (RecursionError, MemoryError):
        raise UsageError(f"a formula may nest {MAX_DEPTH} deep") from None
    level: list[ast.AST] = list(body)
    for _ in range(MAX_DEPTH):
        level = [part for parent in level for part in ast.iter_child_nodes(parent)]
    if level:
        raise UsageError(f"a formula may nest {MAX_DEPTH} deep")
    return body


def evaluate(text: str, names: Mapping[str, Any], fmt: Format | None = None) -> Any:
    """The value of its last line. The lines before it name steps. `fmt` is the dtype of irrational numbers."""
    reader, body = _ArrayFormulaReader(dict(names), fmt), _statements(text)
    if not body or not isinstance(last := body[-1], ast.Expr):
        raise UsageError("the last line must give the result, as in `x * scale`")
    for statement in body[:-1]:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                reader.names[name] = reader.read(value)
            case _:
                raise UsageError(f"{ast.unparse(statement)!r} is not a step, as `scale = 1 / x` is")
    return reader.read(last.value)


@lru_cache(4096)
def settings(text: str) -> Mapping[str, Any]:
    """Plain values, from text such as `rows=16, stride=(2, 1), weight=None`."""
    match _statements(f"settings({' '.join(text.split())})"):
        case [ast.Expr(value=ast.Call(func=ast.Name(), args=[], keywords=keywords))] if all(k.arg for k in keywords):
            return {str(each.arg): _plain(_ArrayFormulaReader({}, None).read(each.value)) for each in keywords}
    raise UsageError(f"{text!r} is not a list of settings, as `rows=16, n=5` is")


def require_small(node: Node, name: str) -> None:
    if node.size > MAX_ELEMENTS:
        raise UsageError(f"{name} has over {MAX_ELEMENTS:,} elements")


def _plain(value: Any) -> Any:
    if isinstance(value, Node):
        raise UsageError("a setting is a number, a string, a tuple or None")
    return tuple(map(_plain, value)) if isinstance(value, tuple) else float(value) if _is_ratio(value) else value


def _is_ratio(value: Any) -> bool:
    return isinstance(value, Fraction)


class _ArrayFormulaReader:
    def __init__(self, names: dict[str, Any], fmt: Format | None) -> None:
        self.names, self.fmt = names, fmt

    def read(self, tree: ast.expr) -> Any:
        try:
            value = self._value(tree)
        except UsageError:
            raise
        except (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError) as error:
            raise UsageError(f"cannot compute {ast.unparse(tree)!r}: {error}") from None
        if isinstance(value, Node) and value.size > MAX_ELEMENTS:
            require_small(value, repr(ast.unparse(tree)))
        if isinstance(value, int | Fraction) and max(abs(value.numerator), value.denominator).bit_length() > 4096:
            raise UsageError(f"{ast.unparse(tree)!r} has too many digits")
        if isinstance(value, str | tuple) and len(value) > _MAX_COUNT:
            raise UsageError(f"{ast.unparse(tree)!r} is longer than {_MAX_COUNT:,}")
        return value

    def _value(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value=float() as value):
                return self._decimal(value)
            case ast.Constant(value=value) if not isinstance(value, bytes):
                return value
            case ast.Name(id=name):
                return self._named(name)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return self._listed(parts)
            case ast.UnaryOp(op=op, operand=operand):
                signs: dict[type, Any] = {ast.USub: operator.neg, ast.Invert: operator.invert, ast.UAdd: lambda x: x}
                return signs.get(type(op), lambda x: not self._known(x))(self.read(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._combined(op, self.read(left), self.read(right))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return self._combined(op, self.read(left), self.read(right))
            case ast.BoolOp(op=op, values=values):
                return self._first(values, is_true=isinstance(op, ast.Or))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                if isinstance(condition := self.read(test), Node):
                    return where(condition, *self._operands(self.read(body), self.read(orelse)))
                return self.read(body if condition else orelse)
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self.read(part) for part in (lower, upper, step)))
            case ast.Subscript(value=value, slice=index):
                whole, part = self.read(value), self.read(index)
                return _indexed(whole, part) if isinstance(whole, Node) else whole[part]
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if all(k.arg for k in keywords):
                return self._called(name, self._listed(args), {str(k.arg): self.read(k.value) for k in keywords})
        raise UsageError(f"{ast.unparse(tree)!r} is not allowed in a formula")

    def _decimal(self, value: float) -> Fraction:
        """0.1 means one tenth, and not the float nearest to it."""
        if not math.isfinite(value):
            raise UsageError(f"a number may have a decimal exponent of up to {min(MAX_DECIMAL_EXPONENT, 308)}")
        return Fraction(Decimal(repr(value)))

    def _named(self, name: str) -> Any:
        if name in self.names or name in _CONSTANTS:
            return self.names.get(name, _CONSTANTS.get(name))
        if name in ("pi", "e") and self.fmt:
            return formulas.named_number(name, self.fmt)
        raise unknown("name", name, [*self.names, *_CONSTANTS, "pi", "e"])

    def _listed(self, parts: list[ast.expr]) -> tuple[Any, ...]:
        groups = (self.read(part.value) if isinstance(part, ast.Starred) else [self.read(part)] for part in parts)
        return tuple(value for group in groups for value in group)

    def _first(self, trees: list[ast.expr], *, is_true: bool) -> Any:
        """As Python's `or` and `and` choose an operand."""
        for tree in trees[:-1]:
            if bool(value := self._known(self.read(tree))) == is_true:
                return value
        return self._known(self.read(trees[-1]))

    def _known(self, value: Any) -> Any:
        if isinstance(value, Node):
            raise UsageError("`and`, `or` and `not` are for parameters; for arrays, write &, | and ~")
        return value

    def _operands(self, *values: Any) -> list[Any]:
        """A ratio takes the dtype of the arrays beside it."""
        floats = [value.fmt.part for value in values if isinstance(value, Node) and value.fmt.inexact]
        fmt = max(floats, key=lambda each: each.bits, default=self.fmt)
        return [formulas.exact_number(value, fmt) if _is_ratio(value) and fmt else value for value in values]

    def _combined(self, op: ast.AST, x: Any, y: Any) -> Any:
        name, plain = _OPERATORS[type(op)]
        if name == "is" or not (isinstance(x, Node) or isinstance(y, Node)):
            repeats = name == "*" and any(isinstance(value, str | tuple) for value in (x, y))
            counts = (n for n in (x, y)[not repeats :] if isinstance(n, int | Fraction))
            if (repeats or name == "pow") and any(not -_MAX_COUNT <= count <= _MAX_COUNT for count in counts):
                raise UsageError(f"a power or a repetition may go up to {_MAX_COUNT:,}")
            if name == "%" and isinstance(x, str):
                raise UsageError("a string cannot be formatted")
            return plain(x, y)
        if name == "@":
            if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-2]:
                raise ValueError(f"the shapes {x.shape} and {y.shape} are not those of matrices that fit")
            return matmul(x, y)
        x, y = self._operands(x, y)
        if name in ("/", "pow") and self.fmt and not any(isinstance(v, Node) and v.fmt.inexact for v in (x, y)):
            x = cast(x, self.fmt)
        return formulas.power(x, y) if name == "pow" else apply(name, x, y)

    def _called(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        require_known("function", name, _CALLABLE)
        has_array = any(isinstance(arg, Node) for arg in args)
        if name in _OF_NUMBERS and not has_array:
            return _OF_NUMBERS[name](*args)
        if name == "with_error":
            return _CALLABLE[name](args[0], float(args[1]), *args[2:], **keywords)
        if name in primitives.FUNCTIONS:
            if len(args) != primitives.FUNCTIONS[name] or keywords:
                raise UsageError(f"{name} takes {primitives.FUNCTIONS[name]} argument(s)")
            if self.fmt and name != "conj" and not any(isinstance(arg, Node) and arg.fmt.inexact for arg in args):
                args = tuple(cast(arg, self.fmt) for arg in self._operands(*args))
        if name in _MAKE_ARRAYS and _elements_made(name, [*args, *keywords.values()]) > MAX_ELEMENTS:
            raise UsageError(f"the result of {name} has over {MAX_ELEMENTS:,} elements")
        if name in FUNCTIONS and name != "len":
            try:
                (signature := inspect.signature(FUNCTIONS[name])).bind(*args, **keywords)
            except TypeError as error:
                raise UsageError(f"{name} takes ({', '.join(signature.parameters)}): {error}") from None
        return _CALLABLE[name](*self._operands(*args), **keywords)


def _elements_made(name: str, args: list[Any]) -> int:
    """A bound on the table of indices or weights that the function builds at once."""
    numbers = [n for arg in args for n in (arg if isinstance(arg, tuple) else [arg]) if isinstance(n, int)]
    longest = max((size for arg in args if isinstance(arg, Node) for size in arg.shape), default=1)
    return int(max(map(abs, numbers), default=0) ** (1 + (name == "eye")) * longest)


def _indexed(x: Node, index: Any) -> Node:
    """By integers, slices, `None` and `...`."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if any(not isinstance(part, int | slice) and part not in (None, ...) for part in parts):
        raise UsageError("to index with an array, use take or take_along")
    rest = x.ndim - sum(isinstance(part, int | slice) for part in parts)
    if rest < 0 or len(parts) > _MAX_AXES:
        raise IndexError(f"the array has {x.ndim} axes")
    at = parts.index(...) if ... in parts else len(parts)
    parts[at : at + 1] = [slice(None)] * rest
    cuts = [part for part in parts if part is not None]
    starts = [cut if isinstance(cut, slice) else range(size)[cut] for cut, size in zip(cuts, x.shape, strict=True)]
    cut = moving.slices(x, [start if isinstance(start, slice) else slice(start, start + 1) for start in starts])
    sizes = iter(cut.shape)
    shape = [(1 if part is None else next(sizes), part) for part in parts]
    return moving.reshape(cut, [size for size, part in shape if not isinstance(part, int)])
