"""Entries of the families whose ops work on whole arrays."""

import re
from dataclasses import replace
from textwrap import dedent
from typing import Any, ClassVar, Literal

from msgspec import field

from conformance.catalog.array_formula import Argument, ArrayFormula, Shape
from conformance.catalog.array_functions import CASTS, OTHER_PRODUCT, PRODUCTS, STRUCTURES
from conformance.catalog.fill_names import LaneFill
from conformance.catalog.op import Op, ResultKind, Signature
from conformance.errors import UsageError, require_known
from conformance.files import FrozenRecord, naming
from conformance.formats import format_of
from conformance.program.arrays import language
from conformance.program.formula import parse
from conformance.results import Params


class ArrayOp(Op, kw_only=True, frozen=True):
    functions: ClassVar[dict[str, Signature]]
    computes: str = ""  # the oracle's function, if that is not named like the op

    @property
    def function(self) -> str:
        return self.computes or self.name

    @property
    def signature(self) -> Signature:
        known = self.functions[self.function]
        # Only the op of that very name has the Array API's positional parameters.
        return known if self.function == self.name else replace(known, passing="keywords")

    def verify(self) -> None:
        super().verify()
        require_known("value of computes:", self.function, self.functions)


class Reduction(Op, kw_only=True, frozen=True):
    # What it computes. An entry without a formula takes these from the one that `computes` names, or from its namesake.
    MEANING: ClassVar = ("formula", "parameters", "result", "selects", "exact", "more_fills", "not_smooth")
    formula: str  # of `x`, reduced along `axes`, which stay if `keep`
    parameters: str = "axis=None, keepdims=False"
    result: ResultKind = "same"
    selects: bool = False  # it gives an element, or that element's index
    exact: bool = False  # no sound kernel rounds an element before it uses it
    more_fills: tuple[LaneFill, ...] = ()  # only for the sizes that get every kind of values
    not_smooth: tuple[LaneFill, ...] = ()  # where it has no derivative
    computes: str = ""

    # Any set of axes; one or all; one, keeping the shape; always all; all but the channels.
    over: Literal["axes", "axis", "lane", "everything", "batch"] = "axes"
    fills: tuple[LaneFill, ...] = ("uniform",)
    longest: tuple[Literal["ones", "tenths"], ...] = ()  # fills that also run past 2**24 terms, in float32
    empty: float | None = None  # the value of no terms; without one, the result is recorded and not judged
    empty_may_raise: bool = False
    orders: tuple[int | float | Literal["inf", "-inf"], ...] = ()  # of a norm, beside 2; each gets a result of its own
    term: str = ""  # a formula in x that is applied to each element first

    @property
    def description(self) -> str:
        return self.meaning or "; ".join(line.strip() for line in self.formula.strip().splitlines())

    @property
    def signature(self) -> Signature:
        return Signature(dict(language.settings(self.parameters)), self.result)

    def as_formula(
        self, name: str, shape: Shape, axes: Shape, keep: bool, params: Params, *, second_order: bool = False
    ) -> ArrayFormula:
        """For one call, whose parameters are `params`."""
        given = {key: float(value) if value in ("inf", "-inf") else value for key, value in params.items()}
        call = {"size": shape, "axes": axes, "keep": keep, "second_order": second_order}
        values = {"ord": 2} | self.signature.defaults | call | given
        first = f"x = elementwise({self.term!r}, x)\n" if self.term else ""
        return ArrayFormula(
            name=self.name, formula=first + dedent(self.formula).strip(), parameters=_written(given),
            arguments={"x": Argument(shape="*size", exact=self.exact)}, calls={name: _written(values)},
        )  # fmt: skip

    def verify(self) -> None:
        super().verify()
        formats = [format_of(name) for name in self.dtype_names]
        if self.term:
            parse(self.term, ("x",))
            if any(fmt.kind != "float" for fmt in formats):
                raise UsageError("`term` is for real floats")
        if self.orders and (not re.search(r"\bord\b", self.formula) or 0 in self.orders):
            raise UsageError("`orders` is for vector_norm, and none may be 0")
        if not self.fills:
            raise UsageError("`fills` must name at least one fill")
        with naming("parameters"):
            formula = self.as_formula("short", (2, 3), (1,), False, {})
        for fmt in formats:
            if fmt.kind == "bool" or (fmt.inexact and fmt.bits < 16):
                raise UsageError(f"{self.computes or self.name} has no reference in {fmt.name}")
            (output,) = formula.trace(formula.call_forms({})[0], fmt).outputs
            if output.shape != ((2, 3) if self.over == "lane" else (2,)):
                raise UsageError(f"{self.computes or self.name} cannot be taken over {self.over!r}")


def _written(values: Params) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


class Product(Op, kw_only=True, frozen=True):
    operands: Literal["matrices", "batches", "vectors"] = "matrices"
    # The op has the parameters `<form>_a` and `<form>_b`.
    form: Literal["transpose", "adjoint"] | None = None
    formula: str = ""  # of `a` and `b`, once their forms are undone. By default, the usual product of such operands

    @property
    def argument_names(self) -> tuple[str, ...]:
        return ("a", "b")

    @property
    def signature(self) -> Signature:
        return PRODUCTS.get(self.name, OTHER_PRODUCT)

    def as_formula(self, name: str, shapes: tuple[Shape, Shape], params: Params) -> ArrayFormula:
        """For one call, whose parameters are `params`."""
        undo = "{0} = adjoint({0})" if self.form == "adjoint" else "{0} = conj(adjoint({0}))"
        steps = [undo.format(side) for side in "ab" if params.get(f"{self.form}_{side}")]
        usual = "sum(conj(a) * b, axis)" if self.operands == "vectors" else "a @ b"
        return ArrayFormula(
            name=self.name, formula="\n".join([*steps, dedent(self.formula).strip() or usual]),
            arguments={side: Argument(shape=f"*size_{side}") for side in "ab"}, parameters=_written(params),
            calls={name: _written({"size_a": shapes[0], "size_b": shapes[1]})}, each_element=True,
        )  # fmt: skip

    def verify(self) -> None:
        super().verify()
        formula = self.as_formula("short", ((2, 2), (2, 2)), {"axis": -1})
        formula.trace(formula.call_forms({})[0], format_of(self.dtype_names[0]))


class Cast(ArrayOp, kw_only=True, frozen=True):
    functions = CASTS
    variants: tuple[dict[str, Any], ...] = ()  # where they are not the target dtypes


class Example(FrozenRecord, frozen=True):
    """One call of a structure op."""

    shapes: tuple[tuple[int, ...], ...]
    params: dict[str, Any] = field(default_factory=dict)


class Structure(ArrayOp, kw_only=True, frozen=True):
    functions = STRUCTURES
    arguments: tuple[str, ...] = ("x",)
    samples: tuple[Example, ...] = ()  # the plainest first
    split_by: str = ""  # a parameter whose values each get a result of their own
    values: Literal["any", "permutation"] = "any"
    gradient: Literal["follows", "zero", "refused", "none"] = "follows"

    @property
    def argument_names(self) -> tuple[str, ...]:
        return self.arguments

    @property
    def signature(self) -> Signature:
        passes_several = self.function == "identity" and len(self.arguments) > 1
        return Signature(several_outputs=True) if passes_several else super().signature

    def verify(self) -> None:
        super().verify()
        if not self.samples or any(len(sample.shapes) != len(self.arguments) for sample in self.samples):
            raise UsageError("give `samples`, each with one shape per argument")
        if self.split_by and any(self.split_by not in sample.params for sample in self.samples):
            raise UsageError(f"every sample needs the parameter {self.split_by!r}")
        if self.values == "permutation" and any(format_of(name).kind != "int" for name in self.dtype_names):
            raise UsageError("a permutation needs integer dtypes")


SCHEMAS: dict[str, type[Op]] = {"reduction": Reduction, "product": Product, "cast": Cast, "structure": Structure}
