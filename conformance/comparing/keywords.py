"""Calls with other options: Booleans and floats that the example gives, or that both functions have as defaults."""

from collections.abc import Iterator

from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.example import defaults_of
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller
from conformance.inputs.harder import THE_EXAMPLE, Variant

_MOST = 12
_LEAVE_OUT = "with keywords=False (--no-keywords)"


def _other(value: bool | float) -> bool | float:
    """It stays between 0 and 1 if it was. An epsilon becomes large enough to show."""
    if isinstance(value, bool):
        return not value
    return 0.0625 if 0 <= value < 1e-3 else float(f"{0.75 * value:.3g}")


def _variant(settings: dict[str, bool | float]) -> Variant:
    label = ", ".join(f"{name}={value}" for name, value in settings.items())
    return Variant(label, settings=settings, may_be_refused=True, leave_out=_LEAVE_OUT, since=4)


def other_options(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    """Each alone, and all together. One that changes nothing in the reference is the kernel's own affair."""
    example, theirs = setting.example, setting.kernel.facts.defaults
    shared = {
        name: value
        for name, value in defaults_of(setting.function).items()
        if name not in example.given and name in theirs and (type(value), value) == (type(theirs[name]), theirs[name])
    }
    options = [(name, x) for name, x in (example.settings | shared).items() if isinstance(x, bool | float)]
    if not options:
        return
    usual = Caller(setting, reference, PlannedCall(setting.number, THE_EXAMPLE))
    changed: dict[str, bool | float] = {}
    for name, value in options[:_MOST]:
        variant = _variant({name: _other(value)})
        if not Caller(setting, reference, PlannedCall(setting.number, variant)).has_the_answers_of(usual):
            changed |= {name: _other(value)}
            yield variant
    if len(changed) > 1:
        yield _variant(changed)
