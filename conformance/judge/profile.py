"""Profiles: what is acceptable."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, structs

from conformance.catalog.op import Accuracy, Op
from conformance.catalog.tables import Catalog
from conformance.errors import UsageError, require_known, unknown
from conformance.files import FrozenRecord, Record, naming, read_extending, shipped
from conformance.formats import Format, expand_dtypes
from conformance.judge.limits import SUM_ROUNDINGS
from conformance.judge.scores import CORRECTLY_ROUNDED, FAITHFUL
from conformance.program.formula import parse
from conformance.results import ERROR_CAP, KINDS, Check

FORMAT = 1
Amount = Annotated[float, Meta(ge=0, le=ERROR_CAP)]
_expanded = cache(expand_dtypes)
# As in the default profile.
_CONDITIONED, _CONDITIONED_WHEN_NARROW = 8, 6


class Budget(FrozenRecord, kw_only=True, frozen=True):
    """One limit, and what it applies to. Where several apply, the last one holds."""

    ops: Annotated[tuple[str, ...], Meta(min_length=1)] = ()
    classes: tuple[Accuracy, ...] = ()
    families: tuple[str, ...] = ()
    dtypes: str | tuple[str, ...] = "all"
    checks: tuple[Check, ...] = (Check.FORWARD,)
    when: str = ""  # a condition on the arguments of a real elementwise op

    rounding: Literal["correct", "faithful"] | None = None
    ulp: Amount | None = None
    conditioned: Amount | None = None  # B in B * (ulp + eps * sum(min(|x|, 1024) * |df/dx|))
    summation: Amount | None = None  # c in (c + sqrt(n)) * eps * sum(|terms|)
    rtol: Amount | None = None
    atol: Amount = 0.0
    # For the spread and bias tests. Beside `conditioned` or `summation` it scales their noise; else it is in ULP.
    noise: Amount = 0.0
    source: str = ""

    def applies(self, op: Op, fmt: Format, check: Check) -> bool:
        return (
            # A profile that does not tell the two second derivatives apart gives both one budget.
            (check in self.checks or (check == Check.JVP2 and Check.GRAD2 in self.checks))
            and (not self.ops or op.name in self.ops)
            and (not self.classes or op.accuracy in self.classes)
            and (not self.families or op.family in self.families)
            and fmt.name in _expanded(self.dtypes)
        )

    @property
    def raw_ulp(self) -> float:
        """What any point is allowed, before its condition number or a tolerance adds to it."""
        if self.rounding == "faithful":
            return FAITHFUL
        return next((limit for limit in (self.ulp, self.conditioned) if limit is not None), CORRECTLY_ROUNDED)

    def for_one_term(self, fmt: Format) -> float:
        """In raw ULP, for a result with nothing to cancel."""
        if self.rtol is not None:
            return max(_CONDITIONED, self.rtol / fmt.eps)
        return self.raw_ulp if self.summation is None else self.summation + 1

    @property
    def is_raw(self) -> bool:
        return self.rounding is not None or self.ulp is not None

    def multiple(self, fmt: Format) -> float:
        """Of the allowance that noise runs give. The default profile's budgets give 1, and others scale it."""
        if self.summation is not None:
            return self.summation / SUM_ROUNDINGS
        usual = _CONDITIONED_WHEN_NARROW if fmt.narrow else _CONDITIONED
        return 1.0 if self.conditioned is None else self.conditioned / usual

    def why_for_a_formula(self, fmt: Format) -> str:
        if self.is_raw:
            return self.why
        derived = "what rounding each step of the op's formula can do"
        if (times := self.multiple(fmt)) != 1:
            derived = f"{times:g} times {derived}"
        return derived if self.rtol is None else f"{self.limit}, or {derived}"

    @property
    def limit(self) -> str:
        if self.rounding:
            text = "correctly rounded" if self.rounding == "correct" else "under 1 ULP"
        elif self.ulp is not None:
            text = f"{self.ulp:g} ULP"
        elif self.conditioned is not None:
            text = f"{self.conditioned:g} ULP scaled by the condition number"
        elif self.summation is not None:
            text = f"({self.summation:g} + sqrt(n)) eps of the terms' magnitudes"
        else:
            text = f"rtol {self.rtol:g}"
        if self.atol:
            text += f", atol {self.atol:g}"
        return f"{text} where {self.when}" if self.when else text

    @property
    def why(self) -> str:
        return f"{self.limit}: {self.source}" if self.source else self.limit


class _ProfileFile(Record, kw_only=True):
    format: int = FORMAT
    extends: str = ""
    tolerate: tuple[str, ...] | None = None
    budget: tuple[Budget, ...] = ()


@dataclass(frozen=True)
class Profile:
    name: str
    tolerate: tuple[str, ...]
    rules: tuple[Budget, ...]

    def budgets(self, op: Op, fmt: Format, check: Check) -> list[Budget]:
        """The budget for all points, then those that replace it where their `when` holds."""
        chosen: list[Budget] = []
        for rule in self.rules:
            if rule.applies(op, fmt, check):
                chosen = [*(each for each in chosen if each.when != rule.when), rule] if rule.when else [rule]
        return chosen

    def budget(self, op: Op, fmt: Format, check: Check) -> Budget:
        return self.budgets(op, fmt, check)[0]

    def with_max_ulp(self, limit: float) -> "Profile":
        if not 0 <= limit <= ERROR_CAP:
            raise UsageError(f"the ULP limit must be a finite number from 0, not {limit}")
        rule = Budget(
            families=("elementwise",),
            checks=(Check.FORWARD, Check.GRAD, Check.JVP, Check.GRAD2),
            ulp=limit,
            source="--max-ulp",
        )
        return replace(self, name=f"{self.name} with --max-ulp {limit:g}", rules=(*self.rules, rule))


def load_profile(name: str, catalog: Catalog, *, _extending: tuple[Path, ...] = ()) -> Profile:
    """A shipped profile by its name, or a user's by its path. A user's extends `default` unless it says."""
    builtin = {path.stem: path for path in shipped("profiles").glob("*.toml")}
    path = builtin.get(name) or (_extending[-1].parent / name if _extending else Path(name))
    if not path.exists() and not path.suffix:
        raise unknown("profile", name, builtin)
    file = read_extending(path, _ProfileFile, FORMAT, _extending)
    with naming(path):
        require_known("kind in tolerate:", file.tolerate or (), KINDS)
        rules = []
        for index, rule in enumerate(file.budget):
            with naming(f"budget[{index}]"):
                rules.append(_verified(rule, catalog))
        base = Profile("", (), ())
        if name != "default":
            base = load_profile(file.extends or "default", catalog, _extending=(*_extending, path.resolve()))
    return Profile(name, base.tolerate if file.tolerate is None else file.tolerate, (*base.rules, *rules))


def _verified(rule: Budget, catalog: Catalog) -> Budget:
    limits = (rule.rounding, rule.ulp, rule.conditioned, rule.summation, rule.rtol)
    if sum(limit is not None for limit in limits) != 1:
        raise UsageError("give exactly one of rounding, ulp, conditioned, summation and rtol")
    expand_dtypes(rule.dtypes)
    require_known("family", rule.families, catalog.families)
    ops = [catalog.find(name) for name in rule.ops]
    if rule.when and not ops:
        raise UsageError("`when` needs `ops`, whose arguments it speaks of")
    for op in ops:
        if rule.when and not parse(rule.when, op.argument_names).is_condition:
            raise UsageError(f"when: {rule.when!r} is not a condition, as `x > 0` is")
        if rule.summation is not None and op.family == "elementwise":
            raise UsageError(f"`summation` is for sums and products, and {op.name} is elementwise; give `ulp`")
    return structs.replace(rule, ops=tuple(op.name for op in ops))
