"""The audit's entries for the operations that move or combine elements. Each definition takes whole arrays."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.audit.graph import definitions as plain
from conformance.audit.graph.definitions import mp
from conformance.audit.graph.entry import BOTH, EVERY, ORDERED, REAL, Drawn, Entry, shaped
from conformance.formats import Kind
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.node import Node, apply, make, stop_gradient, where
from conformance.program.arrays.strides import Shape, Strides
from conformance.results import Check

VECTOR, MATRIX, CUBE = shaped(12), shaped(3, 5), shaped(2, 3, 3)
# Indices repeat, count from the end, and broadcast against each other.
ROWS, COLUMNS = np.array([[2, 0], [-1, 2]]), np.array([4, -2])
_TIED = np.array([[1.0, 3, 3, 2], [5, 0, 5, 5]])


def _strided(name: str, shape: Shape, steps: tuple[int, ...], offset: int) -> Entry:
    build = partial(moving.strided, strides=Strides(shape, steps, offset))
    return Entry(f"strided {name}", build, lambda x: plain.view(x, shape, steps, offset), (VECTOR,), BOTH)


def _overwrite(name: str, shape: Shape, steps: tuple[int, ...], offset: int) -> Entry:
    return Entry(
        f"overwrite {name}",
        lambda x, values: moving.overwrite(x, Strides(shape, steps, offset), values),
        lambda x, values: plain.written(x, [plain.view(np.arange(12), shape, steps, offset)], values),
        (VECTOR, Drawn(shape)),
        BOTH,
    )


def _pad(*widths: Sequence[int]) -> Entry:
    return Entry(
        f"pad by {widths}",
        lambda x, value: moving.pad(x, widths, value),
        lambda x, value: plain.padded(x, widths, value[()]),
        (shaped(2, 3), shaped()),
        BOTH,
    )


# fmt: off
MOVES = [
    Entry("reshape", lambda x: moving.reshape(x, (3, 4)), lambda x: plain.view(x, (3, 4), (4, 1), 0), (VECTOR,), EVERY),
    Entry("transpose", lambda x: moving.transpose(x, (2, 0, 1)),
          lambda x: plain.tabulate((3, 2, 3), lambda k, i, j: x[i, j, k]), (CUBE,), BOTH),
    Entry("move_axes", lambda x: moving.move_axes(x, [0], 2),
          lambda x: plain.tabulate((3, 3, 2), lambda j, k, i: x[i, j, k]), (CUBE,)),
    Entry("broadcast", lambda x: moving.broadcast(x, (2, 3, 2)),
          lambda x: plain.tabulate((2, 3, 2), lambda i, j, k: x[j, 0]), (shaped(3, 1),), BOTH),
    Entry("* of operands that broadcast", operator.mul, partial(plain.each, operator.mul),
          (shaped(2, 1, 3), shaped(2, 1)), BOTH),
    Entry("where of operands that broadcast", where, partial(plain.each, lambda c, x, y: x if c else y),
          (np.array([[True], [False]]), shaped(3), shaped()), BOTH),
    Entry("slices", lambda x: moving.slices(x, [slice(1, None), slice(None, None, -2)]), lambda x: x[1:, ::-2],
          (MATRIX,), BOTH),
    Entry("flip", lambda x: moving.flip(x, [0, 2]), lambda x: x[::-1, :, ::-1], (CUBE,)),
    _strided("with gaps", (2, 2), (5, 2), 1),
    _strided("over all", (4, 3), (1, 4), 0),
    _strided("with overlaps", (3, 4), (2, -1), 4),
    _strided("with a step of 0", (2, 3), (0, 3), 2),
    _overwrite("a part", (2, 2), (-5, 2), 6),
    _overwrite("all", (4, 3), (1, 4), 0),
    _pad((1, 0), (2, 1)),
    _pad((0, -1), (-1, 2)),
    _pad((1, 1, 1), (-1, -2, 2)),
    Entry("windows", lambda x: moving.windows(x, (2, 2), (1, 2), (1, 2)),
          lambda x: plain.tabulate((2, 2, 2, 2), lambda i, j, a, b: x[i + a, 2 * j + 2 * b]), (MATRIX,), BOTH),
    Entry("concatenate", lambda *parts: moving.concatenate(parts, 1),
          lambda a, b, c: plain.tabulate((2, 3), lambda i, j: [*a[i], *b[i], *c[i]][j]),
          (shaped(2, 2), shaped(2, 0), Drawn((2, 1), kind="float")), BOTH),
    Entry("stack", lambda *parts: moving.stack(parts, 1),
          lambda *parts: plain.tabulate((3, 2), lambda i, j: parts[j][i]), (shaped(3), shaped(3))),
]

INDEXING = [
    Entry("gather rows", lambda x, i: moving.gather(x, [i]),
          lambda x, i: plain.tabulate((2, 2, 5), lambda a, b, c: x[i[a, b], c]), (MATRIX, ROWS), EVERY),
    Entry("gather elements", lambda x, *at: moving.gather(x, at),
          lambda x, *at: plain.each(lambda i, j: x[i, j], *at), (MATRIX, ROWS, COLUMNS), BOTH),
    Entry("gather along an axis", lambda x, i: moving.gather(x, moving.indices_along(i, 1)),
          lambda x, i: plain.tabulate((2, 2), lambda a, b: x[a, i[a, b]]), (shaped(2, 3), ROWS)),
    Entry("scatter_add rows", lambda x, i: moving.scatter("scatter_add", (3, 2), [i], x),
          lambda x, i: plain.scattered(operator.add, plain.filled((3, 2), 0), [i], x), (shaped(2, 2, 2), ROWS), EVERY),
    Entry("scatter_add elements", lambda x, *at: moving.scatter("scatter_add", (3, 5), at, x),
          lambda x, *at: plain.scattered(operator.add, plain.filled((3, 5), 0), at, x),
          (shaped(2), ROWS, COLUMNS), BOTH),
    Entry("scatter_max", lambda x, i: moving.scatter("scatter_max", (3, 2), [i], x),
          lambda x, i: plain.scattered(max, plain.filled((3, 2), mp.ninf), [i], x), (shaped(2, 2, 2), ROWS),
          differentiates_as=lambda x, i: plain.scattered(max, plain.filled((3, 2), -9), [i], x)),
    Entry("scatter_max at a tie", lambda x, i: moving.scatter("scatter_max", (2,), [i], x),
          lambda x, i: plain.scattered(max, plain.filled((2,), mp.ninf), [i], x), (_TIED[0], np.array([0, 1, 1, 0]))),
    Entry("put rows", lambda x, i, values: moving.put(x, [i], values),
          lambda x, i, values: plain.written(x, [i], values), (shaped(3, 2), ROWS, shaped(2, 2, 2)), EVERY),
    Entry("put elements", lambda x, i, j, values: moving.put(x, [i, j], values),
          lambda x, i, j, values: plain.written(x, [i, j], values), (MATRIX, ROWS, COLUMNS, shaped(2, 1))),
]
# fmt: on


def _reduce(op: str, function: Any, kinds: tuple[Kind, ...], *axes: int) -> Entry:
    build = partial(reducing.reduce, op, axes=axes)
    return Entry(f"{op} over {axes}", build, lambda x: plain.reduced(function, x, *axes), (CUBE,), kinds)


def _sorts(*, descending: bool) -> list[Entry]:
    sort, name = partial(reducing.sort, axis=1, descending=descending), "descending" if descending else "ascending"

    def order(x: Any) -> Any:
        return plain.along(lambda values, at: plain.ranking(values, descending=descending)[at], x, 1)

    def in_order(x: Any, like: Any = None) -> Any:
        indices = order(x if like is None else like)
        return plain.tabulate(x.shape, lambda i, j: x[i, indices[i, j]])

    return [
        Entry(f"sort {name}", lambda x: sort(x)[0], in_order, (MATRIX,), ORDERED),
        Entry(f"argsort {name}", lambda x: sort(x)[1], order, (MATRIX,), ORDERED),
        Entry(f"sort {name} with ties", lambda x: sort(x)[0], in_order, (_TIED,), REAL, partial(in_order, like=_TIED)),
    ]


def _softmax(x: Node) -> Node:
    powers = apply("exp", formulas.less_peak(x, [1]))
    return powers / reducing.reduce("sum", powers, [1])


def _variance(correction: int) -> Entry:
    define = partial(plain.reduced, partial(plain.variance, correction=correction))
    build = partial(formulas.variance, axes=[0, 2], correction=correction)
    return Entry(f"variance less {correction}", build, lambda x: define(x, 0, 2), (CUBE,), BOTH)


# fmt: off
REDUCTIONS = [
    *(_reduce("sum", sum, EVERY, *axes) for axes in ([1], [0, 2])),
    *(_reduce(op.__name__, op, ORDERED, *axes) for op in (max, min) for axes in ([1], [0, 2])),
    Entry("sum of nothing", lambda x: reducing.reduce("sum", x, [1]), lambda x: plain.reduced(sum, x, 1),
          (shaped(2, 0),)),
    # Equal elements share the gradient equally.
    Entry("max at a tie", lambda x: reducing.reduce("max", x, [1]), lambda x: plain.reduced(max, x, 1), (_TIED,),
          differentiates_as=lambda x: [[sum(x[0, 1:3]) / 2], [sum(x[1, [0, 2, 3]]) / 3]]),
    Entry("argmax", partial(reducing.argmax, axis=1), lambda x: plain.reduced(lambda v: v.index(max(v)), x, 1),
          (MATRIX,), ORDERED),
    Entry("sum_to", lambda x: reducing.sum_to(x, (3, 1)), lambda x: plain.reduced(sum, x, 0, 2)[0], (CUBE,)),
    Entry("fold", lambda x: reducing.fold(operator.mul, x, [0, 2], 1), lambda x: plain.reduced(math.prod, x, 0, 2),
          (CUBE,), EVERY),
    Entry("fold with zeros", lambda x: reducing.fold(operator.mul, x, [1], 1), lambda x: plain.reduced(math.prod, x, 1),
          (np.array([[2.0, 0, 3], [0, 5, 0]]),)),
    Entry("fold of nothing", lambda x: reducing.fold(operator.mul, x, [1], 1), lambda x: plain.reduced(math.prod, x, 1),
          (shaped(2, 0),)),
    Entry("cumsum", partial(reducing.cumsum, axis=1), lambda x: plain.running(sum, x, 1), (CUBE,), EVERY),
    Entry("scan of products", lambda x: reducing.scan(operator.mul, x, 1), lambda x: plain.running(math.prod, x, 1),
          (shaped(2, 5),), EVERY),
    Entry("scan of logaddexp", lambda x: reducing.scan(formulas.logaddexp, x, 0),
          lambda x: plain.running(plain.log_sum_exp, x, 0), (shaped(6),)),
    Entry("scan that keeps the first", lambda x: reducing.scan(lambda a, b: a, x, 0),
          lambda x: plain.running(operator.itemgetter(0), x, 0), (shaped(6),)),
    *_sorts(descending=False),
    *_sorts(descending=True),
    Entry("mean", lambda x: formulas.mean(x, [0, 2]), lambda x: plain.reduced(sum, x, 0, 2) / 6, (CUBE,), BOTH),
    *map(_variance, (0, 1)),
    Entry("logsumexp", lambda x: formulas.logsumexp(x, [1]), lambda x: plain.reduced(plain.log_sum_exp, x, 1),
          (MATRIX,)),
    Entry("less_peak", lambda x: formulas.less_peak(x, [1]), lambda x: x - plain.reduced(max, x, 1), (MATRIX,),
          differentiates_as=lambda x: x),
    Entry("softmax", _softmax, lambda x: plain.along(lambda v, at: mp.exp(v[at] - plain.log_sum_exp(v)), x, 1),
          (shaped(2, 4),)),
]
# fmt: on


def _matmul(subscripts: str, *operands: Drawn) -> Entry:
    return Entry(f"matmul {subscripts}", reducing.matmul, partial(plain.einstein, subscripts), operands, EVERY)


def _contract(subscripts: str, *operands: Drawn) -> Entry:
    left, right, kept = subscripts.replace("->", ",").split(",")
    return Entry(
        f"contract {subscripts}",
        lambda a, b: reducing.contract(a, left, b, right, kept),
        partial(plain.einstein, subscripts),
        operands,
        BOTH,
    )


def _convolve(name: str, signal: Drawn, weights: Drawn, kinds: tuple[Kind, ...], **options: Any) -> Entry:
    build, define = partial(reducing.convolve, **options), partial(plain.convolution, **options)
    return Entry(f"convolve {name}", build, define, (signal, weights), kinds)


def _fourier(axis: int, *, inverse: bool) -> Entry:
    build = partial(reducing.fourier, axis=axis, inverse=inverse)
    define = partial(plain.fourier, axis=axis, sign=1 if inverse else -1)
    return Entry(f"fourier {'back' if inverse else 'forth'} along {axis}", build, define, (shaped(2, 5),), BOTH)


def _real_signal(frequencies: int, length: int) -> Entry:
    build = partial(reducing.real_from_half_spectrum, axis=0, length=length)
    define = partial(plain.real_signal, axis=0, length=length)
    return Entry(f"{length} reals from {frequencies} frequencies", build, define, (shaped(frequencies),), ("complex",))


# fmt: off
PRODUCTS = [
    _matmul("ij,jk->ik", shaped(2, 3), shaped(3, 2)),
    _matmul("abij,bjk->abik", shaped(2, 1, 1, 2), shaped(2, 2, 2)),
    _contract("ibj,jkb->kbi", shaped(2, 2, 3), shaped(3, 1, 2)),
    _contract("ij,ji->", shaped(2, 3), shaped(3, 1)),
    _contract("i,j->ji", shaped(2), shaped(3)),
    _convolve("with a stride", shaped(2, 2, 6), shaped(2, 2, 2), EVERY, padding=[(1, 0)], stride=[2], dilation=[1],
              groups=1),
    _convolve("in groups", shaped(1, 4, 4), shaped(4, 2, 2), REAL, padding=[(0, 0)], stride=[1], dilation=[2],
              groups=2),
    _convolve("in two dimensions", shaped(1, 2, 4, 4), shaped(2, 1, 2, 3), REAL, padding=[(-1, 1), (1, 1)],
              stride=[1, 2], dilation=[2, 1], groups=2),
    *(_fourier(axis, inverse=inverse) for axis, inverse in ((0, False), (1, False), (1, True))),
    *(_real_signal(*sizes) for sizes in ((3, 4), (3, 5), (2, 6), (4, 3), (1, 1))),
]
# fmt: on


def _with_own_gradient(x: Node) -> Node:
    """Its value is the square, and its gradient is said to be that of the sine."""

    def pull_back(node: Node, cotangent: Node, wrt: Sequence[int]) -> list[Node]:
        return [cotangent * apply("cos", x)]

    return make("own_gradient", [stop_gradient(x * x), x], x.shape, x.fmt, pull_back=pull_back)


def _rolled_by_the_library(x: Node, shift: int = 1) -> Node:
    def pull_back(node: Node, cotangent: Node, wrt: Sequence[int]) -> list[Node]:
        return [_rolled_by_the_library(cotangent, -shift)]

    return make("library", [x], x.shape, x.fmt, name="roll", function=lambda x: np.roll(x, shift), pull_back=pull_back)


# These call the user's code or a library's, which gives them no forward derivative.
# fmt: off
CALLS = [
    Entry("own_gradient", _with_own_gradient, lambda x: x * x, (shaped(3),), checks=(Check.FORWARD, Check.GRAD),
          differentiates_as=partial(plain.each, mp.sin)),
    Entry("library", _rolled_by_the_library, lambda x: x[[2, 0, 1]], (shaped(3),), BOTH,
          checks=(Check.FORWARD, Check.GRAD)),
]
# fmt: on
