"""Calls that change what the harder inputs leave alone: integers, masks, weights, and elements that are never read."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from conformance.comparing.calls import Setting
from conformance.comparing.reference import TracedReference
from conformance.comparing.uses import integer_uses, unread_elements
from conformance.formats import Array, format_of
from conformance.inputs import special
from conformance.inputs.draws import Draws
from conformance.inputs.harder import LAYOUTS, Cotangents, Variant
from conformance.inputs.integers import Integers
from conformance.inputs.masks import is_any_mask, other_masks

_NEW = Variant("", is_hard=True, may_be_refused=True, has_usual_values=True, since=4)
_FIXED = "by naming the arguments that may change with vary= (--vary)"
_LOCAL = replace(_NEW, is_local=True, leave_out=_FIXED)


def integers_of(setting: Setting, reference: TracedReference) -> dict[int, Integers]:
    """By leaf, without the masks."""
    arguments = {at: leaf.values for at, leaf in enumerate(setting.example.leaves) if leaf.argument}
    lengths = {length for x in arguments.values() for length in x.shape}
    return {
        at: Integers(arguments[at], use, lengths)
        for at, use in integer_uses(reference).items()
        if at in arguments and arguments[at].size and (use.bound or not is_any_mask(arguments[at]))
    }


def only_for_the_kernel(setting: Setting, reference: TracedReference) -> str:
    """An assumption, if some argument may have been computed from the others, since the reference does without it."""
    unread = (
        leaf.name
        for at, leaf in enumerate(setting.example.leaves)
        if leaf.argument and at not in reference.trace.written and not reference.uses(at)
    )
    return next((f"{name}, which the reference does not read, fits the other arguments" for name in unread), "")


def other_values(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    example, options = setting.example, setting.options
    if options.vary is None:
        breaks = only_for_the_kernel(setting, reference)
        for variant in (*_other_integers(setting, reference), *_other_floats(setting, reference)):
            yield replace(variant, breaks=variant.breaks or breaks)
    # A NaN would spoil the scale of a whole operand.
    if not reference.precision.operand_step:
        yield from _unread_made_nan(setting, reference)
        yield from _special_values(setting, reference)
    if reference.cotangents and options.layouts and example.kernel_library.has_memory:
        yield replace(_NEW, label=Cotangents.EXPANDED.value, cotangents=Cotangents.EXPANDED, leave_out=LAYOUTS)


def _special_values(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    """They are in no domain."""
    for array in (x for x in setting.example.varied[:1] if not setting.domains.shows_any(x.position)):
        for variant in special.special_values(array, reference.model.program.nodes):
            is_assumed = variant.has_nan and setting.options.may_lose_nan
            yield replace(variant, breaks=f"{array.name} has no NaN") if is_assumed else variant


def _other_integers(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    integers, example = integers_of(setting, reference), setting.example
    named = {*example.settings.values(), *setting.kernel.facts.defaults.values()}
    for at, leaf in enumerate(example.leaves):
        draws = Draws(setting.options.seed, at, 1)
        others: Iterator[tuple[str, Array | None, str]]
        if not (leaf.argument and reference.uses(at)) or leaf.is_varied:
            continue
        if at in integers:
            others = integers[at].others(named, draws)
        else:
            others = other_masks(leaf.values, draws) if is_any_mask(leaf.values) else iter(())
        for words, values, lacks in others:
            if values is not None and not np.array_equal(values, leaf.values):
                label, breaks = f"{leaf.name} {words}", lacks and f"{leaf.name} {lacks}"
                yield replace(_LOCAL, label=label, changed={at: values}, breaks=breaks)


def _other_floats(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    """One factor for a whole array keeps whatever pattern it has. A kernel may keep a copy of what is frozen."""
    example = setting.example
    changed: dict[bool, dict[int, Array]] = {False: {}, True: {}}
    for at, leaf in enumerate(example.leaves):
        fmt = format_of(leaf.values.dtype)
        is_free = (
            fmt.inexact and fmt.bits > 8 and not (leaf.is_varied or is_any_mask(leaf.values) or example.bounds(at))
        )
        # One number may count steps.
        if is_free and leaf.values.size > 1 and at not in setting.fixed and reference.reads(at):
            is_frozen = not (leaf.argument or example.library.wants_gradient(leaf.original))
            values = setting.domains.restored(at, fmt.array(fmt.widen(leaf.values) * 0.75), leaf.values)
            changed[is_frozen] |= {} if values is leaf.values else {at: values}
    new = replace(_NEW, leave_out=f"by freezing the parameters, or {_FIXED}", may_be_refused=False)
    if changed[False]:
        yield replace(new, label="the other arguments and parameters times 0.75", changed=changed[False])
    if changed[True]:
        breaks = "its frozen parameters keep their values"
        yield replace(new, label="frozen parameters times 0.75", changed=changed[True], breaks=breaks)


def _unread_made_nan(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    """Such memory is often unwritten, if it is an output or if integers say how much of it is in use."""
    example = setting.example
    unread: Mapping[int, Array] = unread_elements(reference, reference.completed(example.call({})))
    leaves = {at: example.leaves[at] for at in unread if setting.options.vary is None or example.leaves[at].is_varied}
    leaves = {at: x for at, x in leaves.items() if format_of(x.values.dtype).bits > 8 and not example.bounds(at)}
    if leaves:
        changed = {at: np.where(unread[at], np.asarray(np.nan, x.values.dtype), x.values) for at, x in leaves.items()}
        zeros = [x.name for at, x in leaves.items() if not x.values[unread[at]].any()]
        has_integers = integers_of(setting, reference) or int in map(type, example.settings.values())
        fixed = [x.name for at, x in leaves.items() if not (has_integers or at in reference.trace.written)]
        # Zeros may be padding, which a kernel relies on.
        breaks = f"{zeros[0]} is zero" if zeros else f"{fixed[0]} is finite" if fixed else ""
        breaks = breaks and f"{breaks} where the reference does not read it"
        yield replace(_LOCAL, label="NaN where the reference never reads", changed=changed, breaks=breaks)
