"""The terms of a checkpoint of format 1, which holds only digests of how revision 1 printed its settings.

Today's settings are printed in that way. Where a digest matches, it is known what the sweep was run with.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from conformance.catalog.op import Op
from conformance.families.case import Case
from conformance.files import read_toml
from conformance.formats import expand_dtypes
from conformance.judge.profile import Profile
from conformance.sweep.conditions import Conditions, given_keys, judged_format, limits, tolerated
from conformance.sweep.provenance import digest

Rule = Mapping[str, Any]

_OP_KEYS = "name family meaning aliases dtypes accuracy source composition"
_KEYS = {
    "Cast": f"{_OP_KEYS} computes variants".split(),
    "Elementwise": f"""{_OP_KEYS} formula integer_formula complex_formula arguments argument_dtypes choices result
        differentiable domain special ieee zero_sign integer_open symmetry complex_special rotation_of by_norm points
        within slow slow_checks thinning monotonic range tie_shares""".split(),
}
_BUDGET: Rule = {
    "ops": (), "classes": (), "families": (), "dtypes": "all", "checks": ("forward",), "when": "", "rounding": None,
    "ulp": None, "conditioned": None, "summation": None, "rtol": None, "atol": 0.0, "source": "",
}  # fmt: skip


def terms_then(
    saved: Mapping[str, str],
    today: Mapping[str, str],
    cases: Sequence[Case],
    now: Mapping[str, Conditions],
    profile: Profile,
) -> dict[str, Conditions] | str:
    """By case, or why they cannot be known. `saved` and `today` are checkpoints' settings."""
    if saved.get("the case tables") != digest(*{_printed(case.op).encode(): 0 for case in cases}):
        return "the selection or the case tables changed"
    if changed := [name for name in ("the range", "--oracle", "--timeout") if saved.get(name) != today[name]]:
        return f"{' and '.join(changed)} changed"
    for tolerate, rules in _profiles(profile):
        budgets = "".join(
            f"Budget({_keywords({key: rule.get(key, _BUDGET[key]) for key in _BUDGET})}), " for rule in rules
        )
        text = f"Profile(name={profile.name!r}, tolerate={tolerate!r}, rules=({budgets.removesuffix(', ')}))"
        if saved.get("the budgets") == digest(text.encode()):
            return {
                case.id: structs.replace(
                    now[case.id],
                    revision=1,
                    op=now[case.id].op if given_keys(case.op).keys() <= {*_KEYS[type(case.op).__name__]} else "",
                    budgets=limits(_budgets(rules, case)),
                    tolerate=tolerated(tolerate),
                )
                for case in cases
            }
    return "the budgets changed"


def _keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in values.items())


def _printed(op: Op) -> str:
    kind = type(op).__name__
    return f"{kind}({_keywords({key: getattr(op, key, None) for key in _KEYS.get(kind, ())})})"


def _profiles(profile: Profile) -> Iterator[tuple[tuple[str, ...], list[Rule]]]:
    """What it may have been then: a shipped profile, followed by the user's own rules and that of --max-ulp."""
    released = read_toml(Path(__file__).with_name("format1_profiles.toml"))
    today = [{key: value for key, value in given_keys(rule).items() if key in _BUDGET} for rule in profile.rules]
    for name, base in released.items():
        written = base["budget"] if name == "default" else released["default"]["budget"] + base["budget"]
        rules = [{key: tuple(v) if isinstance(v, list) else v for key, v in rule.items()} for rule in written]
        for tolerate in dict.fromkeys([tuple(base["tolerate"]), profile.tolerate]):
            for start in range(len(today), -1, -1):
                yield tolerate, [*rules, *today[start:]]


def _budgets(rules: Sequence[Rule], case: Case) -> list[Rule]:
    op, chosen = case.op, list[Rule]()
    for rule in rules:
        selectors = {"ops": op.name, "classes": op.accuracy, "families": op.family}
        if (
            case.check in rule.get("checks", _BUDGET["checks"])
            and all(value in rule.get(key, [value]) for key, value in selectors.items())
            and judged_format(case).name in expand_dtypes(rule.get("dtypes", "all"))
        ):
            chosen = [*chosen, rule] if "when" in rule else [rule]
    return chosen
