"""The order in which the calls for one example are tried."""

from collections.abc import Iterable

from conformance.comparing.axes import Axes, Resizer
from conformance.comparing.calls import harder_variants
from conformance.comparing.inquiry import Inquiry
from conformance.comparing.keywords import other_options
from conformance.comparing.miniature import miniature_of
from conformance.comparing.other_values import other_values
from conformance.comparing.sizes import SizeSearch
from conformance.comparing.trial import Outline
from conformance.inputs import harder
from conformance.inputs.harder import THE_EXAMPLE, Variant


def try_all(whole: Inquiry, named: Resizer | None) -> bool:
    """`named` makes other sizes, if the user has named them. Says whether there was anything to judge."""
    setting = whole.setting
    found = miniature_of(setting, whole.reference) if setting.options.shapes and whole.records else None
    small = whole.beside(*found) if found else None
    first = small.examine(THE_EXAMPLE) if small else None
    if small and first and first.outline == Outline(has_answers=True):
        small.record(first)
        whole.lean_on(first)
    if not whole.begin(THE_EXAMPLE):
        return False
    # The miniature will not do if the kernel refuses it, or gets it wrong in a way of its own.
    searched = small if small and first and first.outline.is_no_worse_than(whole.first) else whole
    _try(searched, harder_variants(searched.setting, searched.reference))
    if searched is not whole:
        _try(whole, harder_variants(setting, whole.reference, harder.AT_FULL_SIZE))
    if whole.is_all_wrong or whole.is_over:
        return True
    _try(searched, other_values(searched.setting, searched.reference))
    _try(searched, other_options(searched.setting, searched.reference) if setting.options.keywords else ())
    # Further examples are the user's own choice of sizes.
    if setting.options.shapes and not setting.number:
        sized = whole if named else searched
        SizeSearch(sized, named or Axes(sized.setting, sized.reference)).run()
    return True


def _try(inquiry: Inquiry, variants: Iterable[Variant]) -> None:
    for variant in variants:
        inquiry.record(inquiry.examine(variant))
