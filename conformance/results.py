"""The records in `results.json`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import field

from conformance.errors import UsageError
from conformance.files import (
    FrozenRecord,
    Record,
    drop_retired_key,
    naming,
    read_json,
    require_format,
    validate,
    write_atomically,
)

FORMAT = 1
# Of the rules and inputs. It rises whenever a release can find what the one before could not.
REVISION = 4
MAX_RESULTS_BYTES = 512 * 2**20
ERROR_CAP = 1e300

Status = Literal["pass", "known", "unreviewed", "fail", "unsupported", "error"]
Severity = Literal["minor", "inaccurate", "wrong"]
Scalar = str | list[str]
Params = dict[str, Any]


class Check(StrEnum):
    """What a case asks of an op: its value, or a derivative. Compare with `==`, since a plain name may stand in."""

    FORWARD = "forward"
    GRAD = "grad"
    JVP = "jvp"
    GRAD2 = "grad2"
    JVP2 = "jvp2"

    # Reprs reach seeds, digests, reproducers and messages.
    __repr__ = str.__repr__

    @property
    def is_forward_mode(self) -> bool:
        """These take a tangent. The other derivatives take a cotangent."""
        return self in (Check.JVP, Check.JVP2)

    @property
    def is_second_order(self) -> bool:
        return self in (Check.GRAD2, Check.JVP2)


CHECKS = tuple(Check)
SEVERITIES: tuple[Severity, ...] = ("minor", "inaccurate", "wrong")
KINDS = (
    *("accuracy", "nonfinite", "special", "signed_zero", "branch_cut", "flush", "small_part", "property"),
    *("dtype", "shape", "mutation", "nondeterminism", "exception", "crash", "hang", "no_gradient"),
    *("bias", "spread", "not_judged", "memory"),
)
# These are found in many points together, each of which passes alone.
TOGETHER = ("bias", "spread")
# The upper ends of the levels of an `ErrorMap`, as an error over its limit. One more level lies beyond them.
RATIO_EDGES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1e4)


# It ends the name of a generator in a run with a range.
MOVED = ", then moved into the allowed range"


class ArrayWitness(Record, omit_defaults=True):
    """Names an input that is too large to write out, and the failing element of the output."""

    generator: str
    shapes: list[list[int]]
    seed: int
    index: list[int] = []
    params: Params = {}


class Blame(Record):
    """One call in the user's code, and its share of an error."""

    file: str  # empty, with a line of 0, if the call is made by a library's module
    line: int
    op: str
    share: float
    module: str = ""
    code: str = ""  # the line's text
    note: str = ""  # what the call does wrong


class Diagnosis(Record, omit_defaults=True):
    """What `diagnose` adds to a finding, beside its blame."""

    cause: Literal["formula", "library", "gradient", "range", "problem", "unknown"]
    condition: str = ""  # on the input of the call that is blamed first
    advice: list[str] = []


class Mildest(Record, kw_only=True, omit_defaults=True):
    """The failing input of a finding that is nearest to ordinary ones. Its fields mean what a finding's do."""

    severity: Severity
    plainly_wrong: bool = False
    cotangent: Scalar | None = None
    inputs: list[Scalar] = []
    got: Scalar | None = None
    want: Scalar | None = None
    error: float | None = None
    budget: float | None = None
    why: str = ""
    message: str = ""
    layout: str | None = None
    length: int | None = None
    rerun: str = ""
    reproducer: str = ""


class Finding(Record, kw_only=True):
    """Failing points of one kind in one region. The witness is the worst of them."""

    kind: str
    severity: Severity
    tolerated: bool = False
    count: int = 1
    region: str = "any"
    span: list[list[Scalar]] | None = None
    wrt: int | None = None
    wrt2: int | None = None  # the second argument of a second derivative
    cotangent: Scalar | None = None
    inputs: list[Scalar] = []
    got: Scalar | None = None
    want: Scalar | None = None
    error: float | None = None  # at the witness, in raw ULP, as is `budget`
    budget: float | None = None
    why: str = ""  # where the budget comes from
    message: str = ""
    layout: str | None = None  # set, as is `length`, only if the fault needs it
    length: int | None = None
    array: ArrayWitness | None = None
    mildest: Mildest | None = None  # unless it is the witness, or the finding is tolerated
    gravest_ordinary: Mildest | None = None  # where `mildest` or the region does not tell of it
    remoteness: float | None = None  # of the mildest input; up to 1, it is ordinary
    least_magnitude: str | None = None  # the least M for which a failing input has all its arguments in [-M, M]
    blames: Literal["", "formula", "rounding"] = ""  # for a comparison: whether its errors repeat on nearby inputs
    assumption: str = ""  # the property of the example that its inputs lack
    layer: str | None = None  # for a comparison: the first module or ONNX node whose own error fails
    layer_note: str = ""  # sentences on that layer, or on the line where the kernel departs from the reference
    test: str = ""  # for a comparison: Python to paste, which makes the failing call
    since: int = 1  # for a comparison, the first revision that tried any of its calls
    cells: dict[str, tuple[float, float]] = {}  # grid cell -> worst error, worst error over its budget
    # The cells whose worst point depends on the seed -> the same over the other points, or None if they all pass.
    seed_cells: dict[str, tuple[float, float] | None] = {}
    plainly_wrong: bool = False  # by a margin that no other seed or CPU explains
    # Cell -> its points that no seed moves, how many of them fail, and how many by 2, 4, 8... times their budget.
    tails: dict[str, list[int]] = {}
    tails_in: str = ""  # the layout whose points they count, if it is not the usual one
    standing: Literal["new", "known", "unreviewed", "tolerated"] = "new"
    standing_why: str = ""  # how it compares with the baseline
    reason: str = ""  # from its entry in the baseline, as is `url`
    url: str = ""
    rerun: str = ""
    reproducer: str = ""
    blame: list[Blame] = []  # the largest share first
    diagnosis: Diagnosis | None = None

    @property
    def worst_error(self) -> float:
        return max((error for error, _ in self.cells.values()), default=self.error or 0.0)

    @property
    def is_of_values(self) -> bool:
        """In a comparison, the other kinds are about how a call went."""
        return self.kind in ("accuracy", "nonfinite", "spread", "bias", "no_gradient")

    @property
    def derivative(self) -> tuple[int, ...]:
        return tuple(position for position in (self.wrt, self.wrt2) if position is not None)

    @property
    def cause(self) -> str:
        """What tells apart two failed calls of one kind: the class of the exception, or the dtype that came back."""
        if self.kind == "exception":
            return self.message.partition(":")[0]
        return self.message.partition(",")[0] if self.kind == "dtype" else ""


class Curve(Record, tag="curve", tag_field="kind"):
    """The worst point in each band of an input, or at each length. Errors and budgets are in raw ULP."""

    axis: str  # an argument's name, or "length"
    x: list[float]
    error: list[float]
    budget: list[float]


class Plane(Record, tag="plane", tag_field="kind"):
    """The worst error over its budget, on a grid of two arguments or of a complex argument's parts.

    `edges` bound the cells of both axes, in rising order, between -inf and +inf, so there is one more cell than
    edges. Each row is one cell of the second axis, with a character per cell of the first: "." for no point,
    "0" for within budget, and "1" to "9" for over it by a factor of up to 10**1 to 10**8, and beyond.
    """

    axes: tuple[str, str]
    edges: list[float]
    rows: list[str]


class Exhaustive(Record, kw_only=True, omit_defaults=True):
    """What a sweep adds to a result."""

    inputs: int
    range: tuple[str, str] | None = None
    worst_inputs: list[Scalar] = []
    correctly_rounded: int  # how many of the judged points
    histogram: list[tuple[float, int]]  # upper bound in ULP, points


class ErrorMap(Record):
    """One output's errors on one kind of input, by the levels of `RATIO_EDGES`."""

    inputs: str
    shape: list[int]
    # The last axis runs along a row, and all the others down the rows. A cell is a level's digit, or "." if unjudged.
    rows: list[str]
    histogram: list[int]  # elements at each level


class Layer(Record):
    """The relative errors of its result, in norm."""

    module: str
    own: float
    inherited: float


class Compared(Record, kw_only=True, omit_defaults=True):
    """What `compare` adds to a result. Errors are on the example, in norm, and relative to the truth."""

    identity: str = ""  # a digest of the reference's code, which tells it from others of its name
    # In the report of a test suite: the test that made the call, with `#2` for its second call, and the kernel's name.
    test: str = ""
    kernel: str = ""
    inputs: list[str] = []  # the kinds that were judged
    error: float | None = None
    reference_error: float | None = None  # of the reference as written
    rounding_error: float | None = None  # of the truth, correctly rounded
    repeatable_error: float | None = None  # the part that is the same on nearby inputs, if the kernel was tried there
    random_error: float | None = None  # the rest
    random_resolution: float | None = None  # a random error that would fail
    element_resolution: float | None = None  # a relative error that would fail in one typical element alone
    precision: str = ""  # that it was judged by, if not the reference's dtypes alone
    tried: list[str] = []  # other sizes and options that passed. The first result has them, for all
    refused: list[str] = []  # the calls on which the kernel raised, beside whole layouts
    refused_kinds: list[str] = []  # of those, as a baseline keeps them: without the values of sizes
    # The modules that both sides call, as they return, against the reference's own values. The first result has them.
    layers: list[Layer] = []
    fallbacks: list[str] = []  # the calls whose truth is the library's own float64
    warnings: list[str] = []
    map: ErrorMap | None = None


class Line(Record):
    file: str
    line: int
    code: str
    bits_lost: float | None  # None if it computes nothing


class Losses(Record):
    inputs: str
    lines: list[Line]
    layers: list[Layer]


class LayerCost(Record, kw_only=True, omit_defaults=True):
    """One module's own calls in a lower precision, or those of one line outside any module."""

    name: str
    share: float
    largest: float
    of_range: float | None = None  # `largest` over the type's largest; None where operands are scaled
    code: str = ""  # of a line


class PrecisionCost(Record, kw_only=True, omit_defaults=True):
    """What a lower precision does to the example. Errors are relative, in norm, and of the worst output."""

    precision: str
    is_as_written: bool = False  # its products are in that dtype already, so nothing was converted
    error: float
    emulated_error: float
    why_emulated: str = ""  # empty if `error` and `kept_error` are from real runs
    layers: list[LayerCost] = []  # the largest share first
    overflow: str = ""  # the first layer whose overflow spoils the result
    keep: list[str] = []  # the layers to keep in float32
    kept_error: float | None = None
    kept_work: float = 0.0  # their share of the multiplications in products


class Diagnosed(Record, kw_only=True, omit_defaults=True):
    """What `diagnose` adds to a result, beside `Compared`."""

    conditioning: float | None = None  # the relative error on the example that rounding the inputs would make
    losses: Losses | None = None
    cost: PrecisionCost | None = None


class Result(Record, kw_only=True):
    """The verdict on one op, in one dtype, on one backend."""

    backend: str
    mode: str
    op: str
    dtype: str
    check: str  # not a `Check`, so that a file with a name that we lack still opens
    params: Params = {}
    status: Status
    points: int = 0
    not_judged: int = 0
    not_judged_why: dict[str, int] = {}  # reason -> points
    inputs: list[str] = []  # the kinds that were judged; a comparison has its own in `compared`
    refused: list[str] = []  # the regions and derivatives for which the backend said that it has no support
    max_ulp: float | None = None
    resolution: float | None = None  # the least uniform relative error that would have been caught
    findings: list[Finding] = []
    reason: str = ""  # why it is unsupported, or an error
    result_dtype: str = ""  # the dtype of `got` and `want`
    arguments: list[str] = []  # the names of a finding's inputs
    definition: str = ""  # the op's formula or meaning, as is `standard` only if there are findings
    standard: str = ""  # where its special values come from
    conventions: dict[str, str] = {}  # the backend's choices where several are right
    allclose: tuple[float, float] | None = None  # an rtol and atol that all finite results meet
    allclose_ordinary: tuple[float, float] | None = None  # the same, at ordinary inputs
    plot: Curve | Plane | None = None
    digest: str = ""  # of everything that the backend returned
    exhaustive: Exhaustive | None = None
    compared: Compared | None = None
    diagnosed: Diagnosed | None = None

    @property
    def test(self) -> str:
        return self.compared.test if self.compared else ""

    @property
    def subject(self) -> str:
        """What its siblings in other dtypes and checks share: the op, or the test, since many have one reference."""
        return self.test or self.op

    @property
    def id(self) -> str:
        return case_id(self.backend, self.mode, self.subject, self.dtype, self.check, self.params)

    @property
    def was_judged(self) -> bool:
        return bool(self.points) or any(finding.kind != "not_judged" for finding in self.findings)

    def __repr__(self) -> str:
        return f"<Result {self.id}: {self.status}, max_ulp={self.max_ulp}, {len(self.findings)} finding(s)>"


def params_text(params: Params) -> str:
    """`axis=0,keepdims=true`, each value as `--param` takes it."""
    written = {k: v if isinstance(v, str) else json.dumps(v, separators=(",", ":")) for k, v in params.items()}
    return ",".join(f"{key}={value}" for key, value in sorted(written.items()))


def case_id(backend: str, mode: str, op: str, dtype: str, check: str, params: Params) -> str:
    return "-".join(filter(None, [backend, mode, op, dtype, check, params_text(params)]))


class BackendInfo(Record, kw_only=True):
    version: str = ""
    device: str = "cpu"
    device_name: str = ""
    cpu_path: str = ""  # the instruction set that the library's kernels use here
    impl: str = ""  # the user's code that stood in for the library's functions
    functions: list[str] | None = None  # all that it has, if it is a whole module
    tf32: bool = False  # TensorFloat-32 was asked for, whether or not the device has it
    settings: dict[str, str] = {}  # the library's switches and the environment variables that change results
    imports: dict[str, str] = {}  # distribution -> version, of what the user's code imports


class Environment(Record, kw_only=True):
    conformance: str = ""
    python: str = ""
    platform: str = ""
    cpu: str = ""
    oracle: dict[str, str] = {}  # library -> version
    backends: dict[str, BackendInfo] = {}


class Scope(FrozenRecord, kw_only=True, frozen=True, omit_defaults=True):
    """What the user says that their code is for. Other inputs are not tried."""

    range: tuple[float, float] | None = None  # of every real input
    argument_ranges: dict[str, tuple[float, float]] = {}  # by an argument's name, in the place of `range`
    no_broadcasting: bool = False
    contiguous_only: bool = False
    finite_only: bool = False
    shapes: tuple[tuple[int, ...], ...] = ()  # in the place of ours

    def range_of(self, argument: str) -> tuple[float, float] | None:
        return self.argument_ranges.get(argument, self.range)


class Run(Record, kw_only=True):
    format: int = FORMAT
    revision: int = 1
    complete: bool = True
    quick: bool = False  # only a part of each case's inputs was tried
    seed: int = 0
    command: str = ""
    profile: str = "default"
    baseline: str = ""  # a path, "shipped", or empty for none
    ungated: list[str] = []  # for each backend whose baseline did not gate in full, why
    stale: list[str] = []  # baseline entries that no longer occur
    unmet: list[str] = []  # a sentence on each thing that was asked for by name and is judged nowhere
    scope: Scope = field(default_factory=Scope)
    notes: list[str] = []  # sentences for the summary, on what was not tried and why
    environment: Environment = field(default_factory=Environment)
    results: list[Result]

    @property
    def exit_status(self) -> int:
        statuses = {result.status for result in self.results}
        if not self.complete:
            return 130
        compared = "fail" in statuses or any(result.points for result in self.results)
        if "error" in statuses or self.unmet or not compared:
            return 2
        return int("fail" in statuses)


def write_run(run: Run, path: Path) -> None:
    write_atomically(path, msgspec.json.encode(run) + b"\n")


def read_run(path: Path) -> Run:
    data = read_json(path, MAX_RESULTS_BYTES)
    with naming(path):
        if not isinstance(data, dict) or "format" not in data:
            raise UsageError("not a results file: it has no `format`")
        require_format(data["format"], FORMAT)
        drop_retired_key(data, ("results", "*", "findings", "*", "earlier"))
        return validate(data, Run)
