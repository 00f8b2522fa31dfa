"""How a library spells an op, as source text: the same text is run, and printed in reproducers.

The text is made of the adapters' own templates, names checked to be identifiers, and `repr`s of parameters.
"""

import keyword
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformance.formats import Array, format_of
from conformance.results import Params

# The ops that people write with Python's arithmetic operators.
OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "pow": "**",
}  # fmt: skip


class Unsupported(Exception):
    """The library does not offer this call. The message says why."""


@dataclass(frozen=True)
class Site:
    """One use of an op. Inside a composition, `arrays` and `shape` are those of the whole."""

    op: str
    defaults: Params
    args: tuple[str, ...]  # source text
    given: Params
    arrays: tuple[Array, ...]
    shape: tuple[int, ...]  # of the first argument, as the op sees it
    dtype_source: Callable[[str], str]

    def __getitem__(self, name: str) -> Any:
        """A parameter, or the op's default for it."""
        if name in self.given:
            value = self.given[name]
            return tuple(value) if isinstance(value, list) else value
        return self.defaults[name]

    @property
    def axes(self) -> tuple[int, ...]:
        """The reduced axes, none of them negative."""
        axis, rank = self["axis"], len(self.shape)
        chosen = range(rank) if axis is None else [axis] if isinstance(axis, int) else axis
        return tuple(each + rank * (each < 0) for each in chosen)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else length for axis, length in enumerate(self.shape))

    def fill(self, template: str) -> str:
        """`{0}` is an argument and `{axis}` a parameter. A bare name gets all that are given."""
        if "{" not in template:
            keywords = [f"{name}={self._source(name)}" for name in self.given if is_name(name)]
            return f"{template}({', '.join([*self.args, *keywords])})"
        used = [name for name in {*self.defaults, *self.given} if f"{{{name}}}" in template]
        return template.format(*self.args, **{name: self._source(name) for name in used})

    def _source(self, name: str) -> str:
        return self.dtype_source(self[name]) if name == "dtype" else literal(self[name])


Spelling = str | Callable[[Site], str]


@dataclass(frozen=True)
class Vocabulary:
    """An op is taken from `spellings`, refused by `lacks`, or looked up in `namespaces`, in that order."""

    imports: str  # statements that define every name used here, but for `np` and `ml_dtypes`
    namespaces: tuple[str, ...]
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    lacks: Mapping[str, str] = field(default_factory=dict)  # op -> why the library cannot run it
    scope: str = ""  # the reason for every other op that is not found; `{op}` stands for its name
    constant: str = "np.asarray({value}, {like}.dtype)"
    transpose: str = "{0}.mT"
    conjugate: str = "{0}.conj()"
    # The same array, stored with its second axis last. Needed only by a library that has strides.
    channels_last: str = "np.moveaxis(np.moveaxis({0}, 1, -1).copy(), -1, 1)"
    stack: str = ""  # the function that stacks a list of arrays. Without it, no Python scalar is tried as an operand
    copy: str = ""  # of `{0}`. Needed only by a library whose functions take `out`
    # A function and its further arguments -> the call that overwrites `a`, if the library has one besides `out=a`.
    in_place: Callable[[str, Sequence[str]], str | None] | None = None


def lacking(reason: str, ops: str) -> dict[str, str]:
    return dict.fromkeys(ops.split(), reason)


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def literal(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        items = ", ".join(map(literal, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def product(function: str, transpose: str = "{0}.mT", conjugate: str = "{0}.conj()") -> Spelling:
    """`matmul` or `batch_matmul` for a function with no flags, which is given views."""

    def spell(site: Site) -> str:
        operands = []
        for operand, side, array in zip(site.args, "ab", site.arrays * 2, strict=False):
            if site[f"adjoint_{side}"] and np.iscomplexobj(array):
                operand = conjugate.format(operand)
            flipped = site[f"adjoint_{side}"] or site[f"transpose_{side}"]
            operands.append(transpose.format(operand) if flipped else operand)
        return f"{function}({', '.join(operands)})"

    return spell


def of_rank(rank: int, template: str) -> Spelling:
    def spell(site: Site) -> str:
        if len(site.shape) != rank:
            raise Unsupported(f"the library's {site.op} has this meaning only for rank {rank}")
        return site.fill(template)

    return spell


def reinterpret(template: str) -> Spelling:
    """`bitcast` for a `view` that rescales the last axis, where XLA's rule adds or drops one."""

    def spell(site: Site) -> str:
        source, target = format_of(site.arrays[0].dtype), format_of(site["dtype"])
        if min(source.bits, target.bits) < 8:
            raise Unsupported("the library stores a 4-bit value in a whole byte")
        widened = f"{site.args[0]}[..., None]" if target.bits < source.bits else site.args[0]
        viewed = site.fill(template.replace("{0}", widened))
        return f"{viewed}[..., 0]" if target.bits > source.bits else viewed

    return spell
