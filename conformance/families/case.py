"""The model that every family of ops shares: a case is a series of trials."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from conformance.backends.protocol import Call, NoGradient, OpName, Outcome, Replay, Target, Traits
from conformance.catalog.op import Op
from conformance.formats import Array, Format
from conformance.judge.asked import Asked
from conformance.judge.profile import Profile
from conformance.judge.regions import Axis
from conformance.judge.scored import Point, Scored
from conformance.judge.tally import Tally
from conformance.results import ArrayWitness, Check, Finding, Params, Scalar, Scope, case_id


@dataclass(frozen=True)
class Case:
    """What one result is about."""

    target: Target
    op: Op
    name: OpName
    fmt: Format
    check: Check
    params: Params = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "check", Check(self.check))

    @property
    def id(self) -> str:
        return case_id(self.target.backend, self.target.mode, self.op.name, self.fmt.name, self.check, self.params)

    @property
    def trusts_the_filter(self) -> bool:
        """The oracle's float64 filter calls SciPy, which must not vouch for itself."""
        return self.target.backend != "scipy" or bool(self.target.impl)


@dataclass(frozen=True)
class Settings:
    profile: Profile
    seed: int = 0
    timeout: float = 30.0
    mpmath_only: bool = False
    cache: bool = True
    # Keep a fixed part of each case's inputs, so that every finding is also one of the full run.
    quick: bool = False
    asked: Asked = field(default_factory=Asked)
    scope: Scope = field(default_factory=Scope)
    # Options that a rerun command needs, to judge as this run does.
    rerun_options: tuple[str, ...] = ()
    # Saved by a search: (op, dtype) -> inputs, each with one written scalar per argument.
    extra_inputs: dict[tuple[str, str], list[list[str | list[str]]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    """What a family has at hand while it runs a case."""

    settings: Settings
    traits: Traits
    call: Callable[[Call], Outcome]


@dataclass
class Witness:
    """What explaining a finding learns of its worst point."""

    inputs: list[Scalar] = field(default_factory=list)
    got: Scalar | None = None
    want: Scalar | None = None
    cotangent: Scalar | None = None
    why: str = ""
    layout: str | None = None
    length: int | None = None
    array: ArrayWitness | None = None
    eval_arguments: list[str] | None = None  # if `conformance eval` shows the fault
    replay: Replay | None = None


Outputs = list[Array | NoGradient]
# Gets one entry per expected value: an array of that shape, in that dtype or the one that the adapter declares, or a
# `NoGradient`, which may be read as zero only where zero is the truth. It notes in the tally what is not a score,
# such as a convention.
Scorer = Callable[[Outputs, Tally], list[Scored]]
# Called once the whole case is judged, for a finding whose worst point or failed call is this trial's.
Explainer = Callable[[Finding, Point], Witness]


@dataclass(frozen=True)
class Trial:
    """One call, how to score what it returns, and how to explain a finding.

    The runner deals with whatever is not a value: exceptions, crashes, hangs, a wrong dtype or shape, a changed
    input, a refused derivative. A case whose first trial is unsupported is unsupported, so that trial should be
    the plainest; later unsupported trials are counted as not judged.
    """

    call: Call
    # The dtype and shape of each value.
    expect: Sequence[tuple[Format, tuple[int, ...]]]
    score: Scorer
    label: str  # the region of a failure of the whole call
    explain: Explainer
    # The standards leave this input open, so raising is a choice to record under `label`, not a fault.
    may_raise: bool = False
    # The values that a backend which rounds correctly would return. The audit spoils them.
    answer: Callable[[], Outputs] = list
    # Two calls that share this one's points between them, so that those on which it raises spoil no others; or none.
    halves: Callable[[], Sequence["Trial"]] = list
    # Where the points of such a half lie. It is the region of a failure, in the place of `label`.
    axes: Sequence[Axis] = ()
    # This trial without its points in the cells of those halves, or None if no point is left. A call that is known to
    # fail for its values says nothing of its layout.
    avoiding: Callable[[Sequence["Trial"]], "Trial | None"] | None = None


class Family(Protocol):
    """A module in `families`."""

    def variants(self, op: Any, fmt: Format) -> Sequence[Params]:
        """The parameters that each get a result of their own; `[{}]` for most ops."""

    def checks(self, op: Any, fmt: Format, params: Params) -> Sequence[Check]: ...

    def in_quick(self, op: Any, fmt: Format, params: Params, check: Check) -> bool:
        """Whether a quick run has this case, where no dtype or parameter is named."""

    def trials(self, case: Case, context: Context) -> Iterator[Trial]:
        """Must not consult the oracle before a trial is judged: the backend may not support the op."""
