"""What is worth saying about a whole comparison, beyond the verdict on each set of inputs."""

from collections.abc import Sequence

from conformance.comparing.example import Example
from conformance.comparing.libraries.base import same_bits
from conformance.comparing.options import Subject
from conformance.comparing.record import Record
from conformance.comparing.reference import Reference
from conformance.inputs.harder import EXAMPLE, is_trivial

_LISTED = 4


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)


def blind_spots(subject: Subject, example: Example, reference: Reference, varied: Sequence[int]) -> list[str]:
    """Warnings. `varied` are the leaves that some harder input changes."""
    library = example.library
    trivial = [
        leaf.name
        for at, leaf in enumerate(example.leaves)
        if at not in varied
        and not leaf.has_gradient
        and leaf.is_float
        and reference.reads(at)
        and is_trivial(leaf.values)
    ]
    trivial += [name for name, x in library.buffers(subject.reference).items() if is_trivial(library.to_numpy(x))]
    unwritten = [example.leaves[at].name for at in reference.trace.unchecked]
    return [
        *[f"a kernel could ignore what is all ones or all zeros, and still pass: {_listed(trivial)}"] * bool(trivial),
        *[f"the reference writes into {_listed(unwritten)} and the kernel does not, which is not judged"]
        * bool(unwritten),
    ]


def on_failures(subject: Subject, example: Example, records: Sequence[Record]) -> list[str]:
    """Causes that may lie outside the kernel's code."""
    library = example.library
    own, theirs = library.parameters(subject.kernel), {x.name: x for x in example.leaves if not x.argument}
    found = []
    if other := [n for n, x in theirs.items() if n in own and not same_bits(library.to_numpy(own[n]), x.values)]:
        found.append(f"the kernel's parameter {other[0]} does not hold the same values as the reference's")
    shapes = [tuple(x.shape) for x in own.values()], [x.values.shape for x in theirs.values()]
    if own and shapes[0] != shapes[1] and (unmatched := [name for name in theirs if name not in own]):
        found.append(f"the kernel has no parameter that matches {_listed(unmatched)}, by name or by order")
    failing = [
        label for record in records for each in record.findings.values() if not each.tolerated for label in each.cells
    ]
    if not any(label.startswith((EXAMPLE, "example ")) for label in failing):
        found.append("the example itself passes; if such inputs cannot occur, leave them out with --vary or --range")
    return found
