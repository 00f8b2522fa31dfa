"""Work on NumPy arrays that every adapter shares."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from conformance.backends.protocol import Call, NoGradient
from conformance.backends.spelling import Unsupported
from conformance.formats import FORMATS, Array, Format

ACCUMULATING = ("sum", "prod", "cumulative_sum", "cumulative_prod")


class _ByDtype(dict[np.dtype[Any], Format]):
    """Filled as dtypes are met, since asking a small float's format for its dtype imports ml_dtypes."""

    def __missing__(self, dtype: np.dtype[Any]) -> Format:
        if FORMATS[dtype.name].dtype != dtype:
            raise KeyError(dtype)
        return self.setdefault(dtype, FORMATS[dtype.name])


_BY_DTYPE = _ByDtype()


def known_format(array: Array) -> Format | None:
    """Unlike `dtype.name`, this takes no microseconds."""
    try:
        return _BY_DTYPE[array.dtype]
    except KeyError:
        return None


def is_inexact(array: Array) -> bool:
    return _BY_DTYPE[array.dtype].inexact


def rows_of(call: Call) -> Iterator[tuple[Sequence[Array], Array | None]]:
    """The arguments and the seed of each separate call of the op."""
    if not call.rows:
        yield call.args, call.seed
        return
    for row in range(len(call.args[0])):
        yield [arg[row, ...] for arg in call.args], None if call.seed is None else call.seed[row, ...]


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


def refuse_promotion(op: str, args: Sequence[Array], result: Array) -> None:
    """A library that computes in a wider type has no kernel for the one that was asked for."""
    formats, got = [_BY_DTYPE[arg.dtype] for arg in args], _BY_DTYPE[result.dtype]
    given = next((fmt for fmt in formats if fmt.inexact), formats[-1])
    if given.inexact:
        promoted = got.inexact and got.part.bits > given.part.bits
    else:
        promoted = got.inexact or (given.kind == "bool" and got.kind == "int" and op != "bitwise_count")
    if promoted:
        raise Unsupported(f"the library turns {given.name} into {got.name}")


def accumulator(dtype: str, bits: int = 64) -> str | None:
    """The Array API's result dtype for a sum of integers: no narrower than the default integer."""
    fmt = FORMATS[dtype]
    return None if fmt.inexact else f"{'u' * dtype.startswith('u')}int{max(bits, fmt.bits)}"
