"""What every entry of a case table has, whatever its family."""

from dataclasses import dataclass, field
from typing import Literal

from conformance.files import FrozenRecord
from conformance.formats import expand_dtypes
from conformance.results import Params

# Profiles give budgets to these classes.
Accuracy = Literal["exact", "rounded", "arithmetic", "elementary", "compound", "special", "summation"]

# What decides the dtype of an integer result. `same` follows the input, and `chosen` a parameter.
ResultKind = Literal["same", "chosen", "total", "running total", "index", "bit count", "rank", "size"]
# Parameters go by name, or the dtype goes by position, or transposed operands come as views.
Passing = Literal["keywords", "dtype", "views"]


@dataclass(frozen=True)
class Wrapping:
    """Source text around one call of an op. `{0}`, `{1}`... stand for the arrays that are sent.

    `{adjoint}` and `{channels_last}` stand for functions of one array, as the library spells them.
    """

    arguments: tuple[str, ...]  # one for each of the op's, such as "{0}", "None" or "0.5"
    result: str = "{call}"


@dataclass(frozen=True)
class Signature:
    """How an op is called, whatever the library. A backend is told this much of an entry, and no more."""

    defaults: Params = field(default_factory=dict, hash=False)  # of its parameters, as in the Array API
    result: ResultKind = "same"
    several_outputs: bool = False
    passing: Passing = "keywords"
    by_element: bool = False  # each result depends on one element of each argument
    # A library's function of this name can be taken for the op. Otherwise its adapter must spell the op out.
    look_up: bool = True
    wrapping: Wrapping | None = None  # set for one call, and never by an entry


class Op(FrozenRecord, kw_only=True, frozen=True):
    name: str = ""  # the entry's key
    family: str = "elementwise"
    meaning: str = ""  # in words, where the formula does not say it
    aliases: tuple[str, ...] = ()
    dtypes: str | tuple[str, ...] = "real"
    accuracy: Accuracy = "compound"
    source: str = ""  # of the special values
    # Built from other ops of the catalogue, such as "acosh(add(1, square(x)))", and not looked up by name.
    composition: str = ""
    since: int = 1  # for a shipped op, the revision that brought it

    @property
    def dtype_names(self) -> tuple[str, ...]:
        """The dtypes of a default run."""
        return expand_dtypes(self.dtypes)

    @property
    def possible_dtypes(self) -> tuple[str, ...]:
        """The dtypes that may be asked for by name."""
        return self.dtype_names

    @property
    def argument_names(self) -> tuple[str, ...]:
        return ("x",)

    @property
    def description(self) -> str:
        return self.meaning

    @property
    def has_array_formula(self) -> bool:
        return self.family in ("array", "reduction", "product")

    @property
    def signature(self) -> Signature:
        return Signature()

    def verify(self) -> None:
        """Raises `UsageError` for what the schema cannot see."""
        expand_dtypes(self.dtypes)
