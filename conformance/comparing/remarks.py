"""What is worth saying about a whole comparison, beyond the verdict on each set of inputs."""

from collections.abc import Sequence

from conformance.comparing import patterns
from conformance.comparing.answers import ONLY_SOME
from conformance.comparing.example import UserExample
from conformance.comparing.record import ResultDraft
from conformance.comparing.reference import TracedReference
from conformance.formats import format_of
from conformance.inputs.harder import is_trivial
from conformance.libraries.caller import Pairing

NOT_WRITTEN = (
    f"the reference writes into this array, and the kernel leaves it as it was; {ONLY_SOME}, "
    "or let the reference work on a copy"
)
_LISTED = 4


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_LISTED])
    return f"{shown} and {len(names) - _LISTED} more" if len(names) > _LISTED else shown


def blind_spots(example: UserExample, reference: TracedReference, varied: Sequence[int]) -> list[str]:
    """Warnings. `varied` are the leaves that some harder input changes."""
    trivial = [
        leaf.name
        for at, leaf in enumerate(example.leaves)
        if at not in varied
        and not leaf.has_gradient
        and leaf.is_float
        and reference.reads(at)
        and is_trivial(leaf.values)
    ]
    return (
        [f"a kernel could ignore what is all ones or all zeros, and still pass: {_listed(trivial)}"] if trivial else []
    )


def narrow_part(record: ResultDraft) -> str:
    """What the errors of too coarse a rounding look like."""
    first = record.first_failure
    if not (first and first.blames == "rounding" and record.widths) or record.has_pattern:
        return ""
    of_sums, of_operands = zip(*record.widths, strict=True)
    return patterns.narrow_part(of_sums, of_operands, format_of(record.result.result_dtype).precision)


def on_failures(example: UserExample, pairing: Pairing, records: Sequence[ResultDraft]) -> list[str]:
    """Causes that may lie outside the kernel's code."""
    held, found = example.leaves[example.first_held :], []
    if pairing.differing:
        found.append(f"the kernel's {held[pairing.differing[0]].name} does not hold the same values as the reference's")
    if unpaired := [held[at].name for at in pairing.unpaired if held[at].has_gradient]:
        found.append(f"the kernel has nothing with the name or the values of {_listed(unpaired)}")
    if "" not in (options := dict.fromkeys(each for record in records for each in record.leave_out)):
        found.append(f"the example itself passes; if such inputs cannot occur, leave them out {' and '.join(options)}")
    return found
