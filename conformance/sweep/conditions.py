"""What the verdicts on one case's points depend on, so that another release can tell whether they still hold."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from conformance.families.case import Case, Settings
from conformance.files import Record
from conformance.formats import Format, format_of
from conformance.results import REVISION, Check
from conformance.sweep.provenance import digest

# A sweep judges each point alone, and these belong to the tests of many points together.
_STATISTICAL = ("noise", "bias", "spread")
# Of a budget: which cases it applies to, and its wording.
_NO_LIMIT = ("ops", "classes", "families", "dtypes", "checks", "source", *_STATISTICAL)
_NO_MEANING = ("meaning", "source")


class Conditions(Record, kw_only=True):
    """Keys that have their default are left out, so a release may add more."""

    revision: int
    op: str  # a digest of its entry
    budgets: list[dict[str, Any]]
    tolerate: list[str]
    range: tuple[str, str] | None
    mpmath_only: bool
    timeout: float


def _is_conditioned(case: Case, terms: Conditions) -> bool:
    return case.op.family != "cast" and any(
        budget.keys().isdisjoint(("rounding", "ulp", "rtol")) for budget in terms.budgets
    )


# Revision -> whether it judges a case's points otherwise than the one before. One that is missing may change any.
_CHANGES: dict[int, Callable[[Case, Conditions], bool]] = {
    2: _is_conditioned,
    3: lambda case, _: case.check != Check.FORWARD,
    4: lambda case, _: False,
}


def terms_of(case: Case, ends: tuple[str, str] | None, settings: Settings) -> Conditions:
    entry = {key: value for key, value in given_keys(case.op).items() if key not in _NO_MEANING}
    return Conditions(
        revision=REVISION,
        op=digest(repr(sorted(entry.items())).encode()),
        budgets=limits(map(given_keys, settings.profile.budgets(case.op, judged_format(case), case.check))),
        tolerate=tolerated(settings.profile.tolerate),
        range=ends,
        mpmath_only=settings.mpmath_only,
        timeout=settings.timeout,
    )


def change(case: Case, then: Conditions, now: Conditions) -> str | None:
    """Why what was found on the earlier terms may not hold."""
    compared = {
        "the op's entry changed": then.op == now.op,
        "the budgets changed": (then.budgets, then.tolerate) == (now.budgets, now.tolerate),
        "the range changed": then.range == now.range,
        "--oracle changed": then.mpmath_only == now.mpmath_only,
        "--timeout changed": then.timeout == now.timeout,
        "a later release judged them": then.revision <= now.revision,
        "this release judges them by other rules": all(
            revision in _CHANGES and not _CHANGES[revision](case, then)
            for revision in range(then.revision + 1, now.revision + 1)
        ),
    }
    return next((reason for reason, same in compared.items() if not same), None)


def judged_format(case: Case) -> Format:
    """The dtype that chooses the budgets."""
    return format_of(case.params["dtype"]) if case.op.family == "cast" and case.check == Check.FORWARD else case.fmt


def given_keys(record: msgspec.Struct) -> dict[str, Any]:
    defaults = {
        field.name: field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        for field in msgspec.structs.fields(record)
    }
    return {key: value for key, value in msgspec.structs.asdict(record).items() if value != defaults[key]}


def limits(budgets: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """As they come back from JSON."""
    kept = [{key: value for key, value in budget.items() if key not in _NO_LIMIT} for budget in budgets]
    return list(msgspec.json.decode(msgspec.json.encode(kept)))


def tolerated(kinds: Iterable[str]) -> list[str]:
    return sorted(set(kinds).difference(_STATISTICAL))
