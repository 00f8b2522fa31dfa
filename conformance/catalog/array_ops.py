"""Entries of the families whose ops work on whole arrays."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from msgspec import field

from conformance.catalog.array_functions import CASTS, OTHER_PRODUCT, PRODUCTS, REDUCTIONS, STRUCTURES, ArrayFunction
from conformance.catalog.fill_names import LaneFill
from conformance.catalog.op import Op
from conformance.errors import UsageError, require_known
from conformance.files import FrozenRecord
from conformance.formats import format_of
from conformance.program.formula import parse


class ArrayOp(Op, kw_only=True, frozen=True):
    functions: ClassVar[dict[str, ArrayFunction]]
    computes: str = ""  # the oracle's function, if that is not named like the op

    @property
    def function(self) -> str:
        return self.computes or self.name

    @property
    def signature(self) -> ArrayFunction:
        known = self.functions[self.function]
        # Only the op of that very name has the Array API's positional parameters.
        return known if self.function == self.name else replace(known, passing="keywords")

    def verify(self) -> None:
        super().verify()
        require_known("value of computes:", self.function, self.functions)


class Reduction(ArrayOp, kw_only=True, frozen=True):
    functions = REDUCTIONS
    # Any set of axes; one or all; one, keeping the shape; always all; all but the channels.
    over: Literal["axes", "axis", "lane", "everything", "batch"] = "axes"
    fills: tuple[LaneFill, ...] = ("uniform",)
    longest: tuple[Literal["ones", "tenths"], ...] = ()  # fills that also run past 2**24 terms, in float32
    empty: float | None = None  # the value of no terms; without one, the result is recorded and not judged
    empty_may_raise: bool = False
    orders: tuple[int | float | Literal["inf", "-inf"], ...] = ()  # of a norm, beside 2; each gets a result of its own
    term: str = ""  # a formula in x that is applied to each element first

    def verify(self) -> None:
        super().verify()
        if self.term:
            parse(self.term, ("x",))
            if self.function != "sum" or any(format_of(name).kind != "float" for name in self.dtype_names):
                raise UsageError("`term` is for sums of real floats")
        for fmt in map(format_of, self.dtype_names):
            if fmt.bits < 16 if fmt.kind == "float" else fmt.kind not in self.signature.takes:
                raise UsageError(f"{self.function} has no reference in {fmt.name}")
        if self.orders and (self.function != "vector_norm" or 0 in self.orders):
            raise UsageError("`orders` is for vector_norm, and none may be 0")
        if not self.fills:
            raise UsageError("`fills` must name at least one fill")
        if (self.over == "lane") != self.signature.keeps_shape:
            raise UsageError(f"{self.function} cannot be taken over {self.over!r}")


class Product(Op, kw_only=True, frozen=True):
    operands: Literal["matrices", "batches", "vectors"] = "matrices"
    # The op has the parameters `<form>_a` and `<form>_b`.
    form: Literal["transpose", "adjoint"] | None = None

    @property
    def argument_names(self) -> tuple[str, ...]:
        return ("a", "b")

    @property
    def signature(self) -> ArrayFunction:
        return PRODUCTS.get(self.name, OTHER_PRODUCT)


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
    def signature(self) -> ArrayFunction:
        passes_several = self.function == "identity" and len(self.arguments) > 1
        return ArrayFunction(several_outputs=True) if passes_several else super().signature

    def verify(self) -> None:
        super().verify()
        if not self.samples or any(len(sample.shapes) != len(self.arguments) for sample in self.samples):
            raise UsageError("give `samples`, each with one shape per argument")
        if self.split_by and any(self.split_by not in sample.params for sample in self.samples):
            raise UsageError(f"every sample needs the parameter {self.split_by!r}")
        if self.values == "permutation" and any(format_of(name).kind != "int" for name in self.dtype_names):
            raise UsageError("a permutation needs integer dtypes")


SCHEMAS: dict[str, type[Op]] = {"reduction": Reduction, "product": Product, "cast": Cast, "structure": Structure}
