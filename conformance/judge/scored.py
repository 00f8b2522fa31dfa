"""What a trial hands to the tally, and what the tally keeps of one point."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conformance.files import Record
from conformance.formats import FORMATS, Array, name_of
from conformance.judge.regions import Axis
from conformance.judge.scores import Scores
from conformance.results import ERROR_CAP


class Point(Record, omit_defaults=True):
    """Enough to explain a finding later. For a call that failed, `error` is None."""

    trial: int = 0  # the runner's number for the call
    output: int = 0
    index: int | None = None  # the position in that output, or the row in which the call failed
    values: tuple[str, ...] = ()  # of each of the trial's columns: the dtype, a colon, and the bytes in hexadecimal
    error: float | None = None
    budget: float | None = None
    message: str = ""

    def arrays(self) -> list[Array]:
        """The values, each in an array of one element."""
        pairs = (value.split(":") for value in self.values)
        return [np.frombuffer(bytearray.fromhex(content), FORMATS[name].dtype) for name, content in pairs]


def values_at(columns: Sequence[Array], index: int) -> tuple[str, ...]:
    return tuple(f"{name_of(column.dtype)}:{column.flat[index : index + 1].tobytes().hex()}" for column in columns)


@dataclass(frozen=True)
class Sampling:
    """Says that points are a run's own, and not picked for their errors, so that their statistics mean something."""

    fixed: Array | bool  # those that every seed has
    # A label under which they are also judged together with other cells' points, since each cell may have too few.
    pool: str = ""


@dataclass
class Scored:
    """The scores of one output of a call. Every array here has an entry for each score."""

    scores: Scores
    where: Sequence[Axis] | str  # the points' axes, or the label of the one cell that holds them: no ` or `, `<`, `>`
    columns: Sequence[Array] = ()  # what the trial needs to explain a point: any inputs first, and the result last
    wrt: tuple[int, ...] = ()
    output: int = 0
    positions: Array | None = None  # in the output, if these are only some of its points
    messages: Sequence[str] | str = ""
    # Points of a variant, such as a layout, make findings of their own where they are worse than the others.
    variant: str = ""
    plain: Array | None = None  # among equally severe points, one of these is the witness
    moved: Array | None = None  # the points that depend on the seed
    sampling: Sampling | None = None
    counted: bool = True  # false if the points are counted elsewhere, and only their failures are new
    weights: Array | None = None  # how many failures each point stands for, if not one
    finer_errors: Array | None = None  # for the worst error, where the verdicts needed fewer digits than it does
    is_estimated: bool = False  # budgets and noise come from noise runs, of which a doubt would bring more
    gives_resolution: bool = True  # false if the scores need not grow with a uniform error of the output
    has_ordinary_inputs: bool = False  # although its label is an extreme one

    def point(self, trial: int, at: int) -> Point:
        return Point(
            trial, self.output, at if self.positions is None else int(self.positions[at]), values_at(self.columns, at),
            float(self.scores.error[at]), min(float(self.scores.budget[at]), ERROR_CAP),
            self.messages if isinstance(self.messages, str) else self.messages[at],
        )  # fmt: skip
