"""Work on NumPy arrays that every adapter shares."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from conformance.backends.protocol import Call, NoGradient
from conformance.backends.spelling import Unsupported
from conformance.catalog.op import ResultKind
from conformance.formats import FORMATS, Array, Format, format_of

_format_of = cache(format_of)


@cache
def known_format(dtype: np.dtype[Any]) -> Format | None:
    """Unlike `dtype.name`, this takes no microseconds."""
    return FORMATS[dtype.name] if dtype.name in FORMATS and FORMATS[dtype.name].dtype == dtype else None


def is_inexact(array: Array) -> bool:
    return _format_of(array.dtype).inexact


def rows_of(call: Call) -> Iterator[tuple[Sequence[Array], Array | None]]:
    """The arguments and the cotangent of each separate call of the op."""
    if not call.rows:
        yield call.args, call.cotangent
        return
    for row in range(len(call.args[0])):
        yield [arg[row, ...] for arg in call.args], None if call.cotangent is None else call.cotangent[row, ...]


def same_bits(one: Array | NoGradient, other: Array | NoGradient) -> bool:
    if isinstance(one, NoGradient) or isinstance(other, NoGradient):
        return type(one) is type(other)
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    if one.itemsize == 4:
        # A sweep's calls: copying their bytes would cost as much as the op.
        return bool((one.view(np.uint32) == other.view(np.uint32)).all())
    return one.tobytes() == other.tobytes()


def same_values(one: Array | NoGradient, other: Array | NoGradient) -> bool:
    """The same bits, but any NaN equals any NaN."""
    if same_bits(one, other):
        return True
    if isinstance(one, NoGradient) or isinstance(other, NoGradient) or not is_inexact(one):
        return False
    return same_bits(*(np.where(np.isnan(each), np.array(np.nan, each.dtype), each) for each in (one, other)))


def are_like_floats(one: Array | NoGradient, other: Array | NoGradient) -> bool:
    """Whether only their values tell them apart."""
    if isinstance(one, NoGradient) or isinstance(other, NoGradient):
        return False
    return is_inexact(one) and (one.dtype, one.shape) == (other.dtype, other.shape)


def refuse_promotion(kind: ResultKind, args: Sequence[Array], result: Array) -> None:
    """A library that computes in a wider type has no kernel for the one that was asked for."""
    formats, got = [_format_of(arg.dtype) for arg in args], _format_of(result.dtype)
    if kind == "chosen" or (kind != "same" and not got.inexact):
        return
    given = next((fmt for fmt in formats if fmt.inexact), formats[-1])
    if given.inexact:
        promoted = got.inexact and got.part.bits > given.part.bits
    else:
        promoted = got.inexact or (given.kind == "bool" and got.kind == "int")
    if promoted:
        raise Unsupported(f"the library turns {given.name} into {got.name}")


def accumulator(dtype: str, bits: int) -> str | None:
    """The Array API's result dtype for a sum of integers: no narrower than the default integer."""
    fmt = FORMATS[dtype]
    kind = "uint" if dtype.startswith("u") else "int"
    return None if fmt.inexact else f"{kind}{max(bits, fmt.bits)}"
