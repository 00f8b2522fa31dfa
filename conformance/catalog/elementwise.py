"""An entry for an op that maps each element by a formula."""

import ast
import keyword
from functools import cache
from typing import Annotated, Literal

from msgspec import Meta

from conformance.catalog.op import Op, Signature
from conformance.catalog.special import Row, read_row
from conformance.errors import UsageError, require_known
from conformance.files import naming
from conformance.formats import FORMATS, Format, expand_dtypes, format_of
from conformance.program.formula import parse, syntax_tree
from conformance.program.graph import CONSTANTS, FORMAT_CONSTANTS, Expr
from conformance.program.primitives import PRIMITIVES
from conformance.results import CHECKS, Check

MAX_ARGUMENTS = 4
Rows = tuple[tuple[str, ...], ...]


@cache
def _implied_arguments(formula: str) -> tuple[str, ...]:
    tree = syntax_tree(" ".join(formula.split()))
    used = {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)}
    return ("x", "y", "z")[: 3 if {"y", "z"} <= used else 2 if "y" in used else 1]


class Elementwise(Op, kw_only=True, frozen=True):
    """docs/reference/op-tables.md explains each key."""

    formula: str
    integer_formula: str = ""
    complex_formula: str = ""
    arguments: tuple[str, ...] = ()
    argument_dtypes: dict[str, Literal["bool", "int32"]] = {}
    choices: dict[str, tuple[Annotated[int, Meta(ge=-(2**31), lt=2**31)], ...]] = {}
    result: Literal["same", "real"] = "same"
    differentiable: bool = True
    exact_arguments: tuple[str, ...] = ()

    domain: str = ""
    special: Rows = ()
    ieee: bool = False
    zero_sign: str = ""
    integer_open: str = ""

    symmetry: Literal["none", "odd", "even"] = "none"
    complex_special: Rows = ()
    rotation_of: str = ""
    by_norm: bool = False

    points: tuple[float, ...] = ()
    parameter_arguments: tuple[str, ...] = ()
    within: str = ""
    slow: str = ""
    slow_checks: tuple[Literal["forward", "grad", "jvp", "grad2"], ...] = ("forward", "grad", "jvp", "grad2")
    thinning: Annotated[int, Meta(ge=1, le=64)] = 1

    monotonic: Literal["no", "increasing", "decreasing"] = "no"
    range: tuple[str, str] | None = None
    tie_shares: bool = False

    @property
    def argument_names(self) -> tuple[str, ...]:
        return self.arguments or _implied_arguments(self.formula)

    @property
    def possible_dtypes(self) -> tuple[str, ...]:
        small = ["small"] if "float16" in self.dtype_names else []
        return expand_dtypes([*self.dtype_names, *small])

    @property
    def description(self) -> str:
        return self.meaning or self.formula

    @property
    def signature(self) -> Signature:
        counts_bits = "popcount" in self.formula and self.read(self.formula).op == "popcount"
        return Signature(result="bit count" if counts_bits else "same", by_element=True)

    def read(self, text: str) -> Expr:
        return parse(text, self.argument_names)

    def expression(self, fmt: Format) -> Expr:
        variant = {"complex": self.complex_formula, "float": ""}.get(fmt.kind, self.integer_formula)
        return self.read(variant or self.formula)

    def argument_formats(self, fmt: Format) -> list[Format]:
        return [format_of(self.argument_dtypes.get(name, fmt.name)) for name in self.argument_names]

    def result_format(self, fmt: Format) -> Format:
        if self.expression(fmt).is_condition:
            return FORMATS["bool"]
        return fmt.part if self.result == "real" else fmt

    def checks(self, fmt: Format) -> tuple[Check, ...]:
        smooth = self.differentiable and fmt.inexact and fmt.bits >= 16 and self.result_format(fmt).inexact
        return CHECKS if smooth else (Check.FORWARD,)

    def derivatives(self, check: Check) -> list[tuple[int, ...]]:
        """The arguments that `check` differentiates by; `[()]` for the value itself."""
        free = [i for i, name in enumerate(self.argument_names) if name not in self.argument_dtypes]
        if Check(check).is_second_order:
            if len(self.parameter_arguments) > 1:
                # The budgets of these pairs would take the oracle minutes, in differences of the third order.
                free = [i for i in free if self.argument_names[i] not in self.parameter_arguments]
            return [(i, j) for i in free for j in free if i <= j]
        return [()] if check == Check.FORWARD else [(i,) for i in free]

    def may_be_slow(self, check: Check) -> bool:
        """`jvp2` goes with `grad2`, since both differentiate twice."""
        listed_as: str = Check.GRAD2 if check == Check.JVP2 else check
        return bool(self.slow) and listed_as in self.slow_checks

    def special_rows(self) -> list[Row]:
        return [read_row(row, self.argument_names, 1) for row in self.special]

    def complex_rows(self) -> list[Row]:
        return [read_row(row, ("x", "y"), 1 if self.result == "real" else 2) for row in self.complex_special]

    def verify(self) -> None:
        super().verify()
        with naming("formula"):
            names = self.argument_names
        self._verify_arguments(names)
        for key in ("formula", "integer_formula", "complex_formula"):
            with naming(key):
                self.read(getattr(self, key) or self.formula)
        for key in ("domain", "integer_open", "within", "slow"):
            with naming(key):
                if (text := getattr(self, key)) and not self.read(text).is_condition:
                    raise UsageError(f"{text!r} is not a condition, as `x > 0` is")
        with naming("zero_sign"):
            self.read("0" if self.zero_sign in ("", "open") else self.zero_sign)
        with naming("special"):
            self.special_rows()
        with naming("complex_special"):
            self.complex_rows()
        with naming("range"):
            for end in self.range or ():
                parse(end, ())
        if self.accuracy == "summation":
            raise UsageError("accuracy: `summation` is for reductions and products")
        for fmt in {FORMATS[name].kind: FORMATS[name] for name in self.dtype_names}.values():
            self._verify_functions(fmt)

    def _verify_arguments(self, names: tuple[str, ...]) -> None:
        if len(names) > MAX_ARGUMENTS or len(set(names)) < len(names):
            raise UsageError(f"arguments: give up to {MAX_ARGUMENTS} different names")
        for name in names:
            reserved = keyword.iskeyword(name) or name in (*CONSTANTS, *FORMAT_CONSTANTS)
            if reserved or not (name.isascii() and name.isidentifier() and name[0].isalpha()):
                raise UsageError(f"arguments: {name!r} cannot name an argument")
        require_known("argument", (*self.argument_dtypes, *self.exact_arguments, *self.parameter_arguments), names)
        for name, values in self.choices.items():
            if self.argument_dtypes.get(name) != "int32" or not values:
                raise UsageError(f"choices: {name!r} must be an int32 argument, with at least one value")
        if len(self.argument_dtypes) == len(names):
            raise UsageError("argument_dtypes: one argument at least must have the dtype under test")
        if self.parameter_arguments and set(names) <= {*self.parameter_arguments, *self.argument_dtypes}:
            raise UsageError("parameter_arguments: one argument at least must be left as the variable")

    def _verify_functions(self, fmt: Format) -> None:
        for part in self.expression(fmt).walk():
            if fmt.kind != "complex" and part.value == "j":
                raise UsageError(f"formula: an imaginary number cannot be used on {fmt.name}")
            if part.op in PRIMITIVES and not PRIMITIVES[part.op].takes(fmt.kind):
                hint = "; a power is written **" if part.op == "^" else ""
                raise UsageError(f"formula: {part.op!r} cannot be used on {fmt.name}{hint}")
