"""What the runner asks of a backend, and what it gets back. Everything here crosses a pipe."""

import re
from dataclasses import dataclass, field
from typing import Literal

from conformance.catalog.op import Signature
from conformance.formats import Array
from conformance.results import Check, Params

SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll)$")


@dataclass(frozen=True)
class Target:
    """What is under test."""

    backend: str
    mode: str = "eager"
    device: str = "cpu"
    impl: str = ""  # as given to --impl, or a Python callable's name
    function: bytes | None = field(default=None, repr=False)  # that callable, packed by `live`
    tf32: bool = False
    signature: str = ""  # the C type of `impl`, if that works on arrays

    @property
    def is_c_function(self) -> bool:
        return self.function is None and bool(SHARED_LIBRARY.search(self.impl.rpartition(":")[0]))


@dataclass(frozen=True)
class OpName:
    """An op to look up by its names, or to build from others if it has a composition."""

    name: str
    aliases: tuple[str, ...] = ()
    family: str = "elementwise"
    signature: Signature = field(default_factory=Signature)
    composition: "Step | None" = None


@dataclass(frozen=True)
class Step:
    """One op of a composition. An int operand is an argument's position, and a float is a constant."""

    op: OpName
    operands: "tuple[Step | int | float, ...]"


@dataclass(frozen=True)
class Call:
    """One use of an op. The outcome has these values, by check:

    forward  the op's outputs, of which most ops have one
    grad     per `(i,)` in `wrt`, the cotangent `cotangent` pulled back to argument i
    jvp      per `(i,)` in `wrt`, the output's tangent when argument i alone has the tangent `cotangent`; an op
             whose arguments differ in shape gets one `wrt` per call
    grad2    per `(i, j)` in `wrt`, `cotangent` pulled back to argument j through the gradient for argument i,
             which is itself taken with a cotangent of ones
    jvp2     per `(i, j)` in `wrt`, the tangent of the output's tangent: argument i has a tangent of ones, and then
             argument j has the tangent `cotangent`

    Complex cotangents are pulled back as `cotangent * conj(f'(z))`, whatever the library's own convention. For an
    op with several outputs, derivatives are those of the first.
    """

    op: OpName
    args: tuple[Array, ...]
    params: Params = field(default_factory=dict)
    check: Check = Check.FORWARD
    wrt: tuple[tuple[int, ...], ...] = ()
    cotangent: Array | None = None
    # The op must see every argument as a view that skips every other element of its last axis.
    strided: bool = False
    # The op must see its first argument as the transpose of a contiguous matrix.
    transposed: bool = False
    # The first axis of `args`, `cotangent` and the values counts separate calls of the op.
    rows: bool = False
    # Make the call twice, and compare.
    repeat: bool = False
    # With `rows`: a row after the first that takes more CPU seconds than this is a hang.
    row_seconds: float | None = None
    # A shorter time limit than the run's.
    seconds: float | None = None

    @property
    def may_add_in_any_order(self) -> bool:
        """As atomic additions do, which round otherwise on each call."""
        return self.op.family in ("reduction", "product", "array")

    @property
    def is_form(self) -> bool:
        """Whether an elementwise op is called in another way than the plain one. `params["call"]` names some ways."""
        return self.op.family == "elementwise" and bool(self.params)


@dataclass(frozen=True)
class NoGradient:
    """Stands for one derivative. `refused` if the library raised or has no rule, not if it said "none"."""

    reason: str
    refused: bool = False


@dataclass(frozen=True)
class Values:
    arrays: list[Array | NoGradient]
    mutated: bool = False
    nondeterministic: bool = False
    # The library's documented result dtype, where it is not the table's (`sum` of int8).
    declared_dtype: str | None = None
    # What a repeated call gave, if it may have added up in another order. It is judged as well.
    second: list[Array | NoGradient] | None = None


@dataclass(frozen=True)
class Failure:
    """No values. `unsupported` is no fault, `error` is ours, and each other kind is a finding."""

    kind: Literal["unsupported", "error", "exception", "dtype", "crash", "hang"]
    message: str
    row: int | None = None  # the one in flight, for a call with `row_seconds`
    raised_at: str = field(default="", compare=False, repr=False)  # the files and lines of an exception's traceback


Outcome = Values | Failure


@dataclass(frozen=True)
class Replay:
    """A call with at most one derivative, for a reproducer."""

    call: Call
    sources: tuple[str, ...]  # of the arguments, then of any cotangent: expressions in `np` and `ml_dtypes` alone
    index: tuple[int, ...] = ()  # the element to print
    want: str = ""  # the right value there, in decimal


@dataclass(frozen=True)
class Traits:
    """What the runner may know about a backend in one mode, without importing its library."""

    compiles_each_shape: bool = False  # so rare shapes are tried in one dtype only
    has_strides: bool = False
    maps_batch: bool = False  # as `vmap` does: every array gets a new first axis, which the mode must map over
    batches: bool = False  # `prepare` compiles many calls at once
    compile_seconds: float = 0.0  # added to the time limit of a call
