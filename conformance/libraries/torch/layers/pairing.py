"""Finds the calls of modules that a kernel and a reference have in common."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from conformance.libraries.reach import joined
from conformance.libraries.torch.layers.hooks import CallKey, uncompiled
from conformance.libraries.torch.layers.recording import ModuleCall, ModuleRecording

# One side's model may lie this deep in wrappers that the other side lacks.
_DEEPEST = 3


@dataclass(eq=False)
class PairedCall:
    path: str  # the reference's
    own: ModuleCall  # the kernel's
    theirs: ModuleCall

    @cached_property
    def shared(self) -> list[str]:
        """The inputs that mean the same to both. A mask may have another form, and each side then keeps its own."""
        own, is_one_class = self.own.inputs, type(uncompiled(self.own.module)) is type(uncompiled(self.theirs.module))
        return [
            place
            for place, x in self.theirs.inputs.items()
            if place in own and own[place].shape == x.shape
            if (x.is_floating_point() and own[place].is_floating_point())
            or (own[place].dtype == x.dtype and (is_one_class or x.is_complex()))
        ]

    @property
    def is_comparable(self) -> bool:
        """The first input is the data. If its shape differs, the two modules do other jobs."""
        return any(place in self.shared for place in list(self.theirs.inputs)[:1])


def _models(recording: ModuleRecording) -> dict[str, dict[str, int]]:
    """By outermost module, in the order of their first calls: the id of each module that was called, by its path."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for module, _ in recording.calls:
        name, path = recording.paths[module]
        found[name][path] = module
    return found


def _below_each_prefix(paths: dict[str, int]) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for path, module in paths.items():
        parts = path.split(".") if path else []
        for depth in range(min(len(parts), _DEEPEST) + 1):
            found[".".join(parts[:depth])][".".join(parts[depth:])] = module
    return dict(sorted(found.items(), key=lambda each: len(each[0])))


def _namesakes(own: dict[str, int], theirs: dict[str, int]) -> dict[int, int]:
    """From the reference's modules to the kernel's, once the wrappers of one side are taken off."""
    candidates = [*product(_below_each_prefix(own).values(), [theirs])]
    candidates += product([own], _below_each_prefix(theirs).values())
    a, b = max(candidates, key=lambda each: len(each[0].keys() & each[1].keys()))
    return {module: a[path] for path, module in b.items() if path in a}


def paired_calls(kernel: ModuleRecording, reference: ModuleRecording) -> dict[CallKey, PairedCall]:
    """By the reference's call, in the order in which those return. A model that is alone is no layer of itself."""
    own, theirs = _models(kernel), _models(reference)
    names = zip(own, theirs, strict=True) if len(own) == len(theirs) else ((x, x) for x in theirs if x in own)
    modules = {key: x for a, b in names for key, x in _namesakes(own[a], theirs[b]).items()}
    own_counts, their_counts = (Counter(module for module, _ in each.calls) for each in (kernel, reference))
    found: dict[CallKey, PairedCall] = {}
    for key in reference.returned:
        module, number = key
        name, path = reference.paths[module]
        if module in modules and own_counts[modules[module]] == their_counts[module]:
            path = joined(name, path) if len(theirs) > 1 else path
            pair = PairedCall(path, kernel.calls[modules[module], number], reference.calls[key])
            found |= {key: pair} if path and pair.is_comparable else {}
    return found
