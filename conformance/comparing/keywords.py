"""Calls with other options: those that the example gives, or that both functions have as defaults."""

from collections.abc import Iterator

from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.example import defaults_of
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller
from conformance.inputs.harder import THE_EXAMPLE, Option, Variant

_MOST = 12
_LEAVE_OUT = "with keywords=False (--no-keywords)"
# The values of an option of this name.
_CHOICES = {"reduction": ("mean", "sum", "none"), "approximate": ("none", "tanh")}


def _others(name: str, value: Option) -> list[Option]:
    """A float stays between 0 and 1 if it was. An epsilon becomes large enough to show."""
    if isinstance(value, str):
        return [each for each in _CHOICES[name] if each != value] if value in _CHOICES.get(name, ()) else []
    if isinstance(value, float):
        return [0.0625 if 0 <= value < 1e-3 else float(f"{0.75 * value:.3g}")]
    return [not value] if isinstance(value, bool) else []


def _variant(settings: dict[str, Option], *, is_hard: bool = False) -> Variant:
    label = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    # It may run code that no whole call has been through.
    return Variant(
        label, is_hard, settings=settings, may_be_refused=True, has_usual_values=True, is_local=True,
        leave_out=_LEAVE_OUT, since=4,
    )  # fmt: skip


def other_options(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    """Each alone, and all together."""
    example, theirs = setting.example, setting.kernel.facts.defaults
    shared = {
        name: value
        for name, value in defaults_of(setting.function).items()
        if name not in example.given and name in theirs and (type(value), value) == (type(theirs[name]), theirs[name])
    }
    options = [(name, other) for name, x in (example.settings | shared).items() for other in _others(name, x)]
    usual, changed = Caller(setting, reference, PlannedCall(setting.number, THE_EXAMPLE)), dict[str, Option]()
    for name, value in options[:_MOST]:
        variant = _variant({name: value})
        if not Caller(setting, reference, PlannedCall(setting.number, variant)).has_the_answers_of(usual):
            changed.setdefault(name, value)
            yield variant
        # The reference ignores it. A Boolean may choose an algorithm, but a float may be the rate of a dropout.
        elif isinstance(value, bool):
            yield _variant({name: value}, is_hard=True)
    if len(changed) > 1:
        yield _variant(changed)
