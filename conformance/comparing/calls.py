"""The first stage of a comparison: which calls the kernel gets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from conformance.comparing.example import UserExample
from conformance.comparing.kernel import Kernel
from conformance.comparing.options import CompareOptions
from conformance.comparing.reference import TracedReference
from conformance.formats import Format
from conformance.inputs import harder
from conformance.inputs.assumptions import ShownDomains
from conformance.inputs.harder import LAYOUTS, Cotangents, Variant, Varied
from conformance.libraries.caller import LEFT_IN, Function
from conformance.libraries.ways import COTANGENTS, FORWARD_ONLY, PLAIN, Way, steps_for


@dataclass(frozen=True)
class Setting:
    """What all the calls for one example share."""

    function: Function  # the reference
    name: str
    example: UserExample
    number: int  # of the example, from 0
    options: CompareOptions
    kernel: Kernel
    answers_in: Mapping[int, Format] = field(default_factory=dict)  # the outputs that the kernel gives in fewer bits

    @cached_property
    def domains(self) -> ShownDomains:
        return ShownDomains(
            [self.example.as_varied(at) for at, x in enumerate(self.example.leaves) if x.argument and x.is_float]
        )

    @property
    def unpaired(self) -> set[int]:
        """The leaves that the reference holds, and of which the kernel has no copy that we can find."""
        pairing = self.kernel.facts.pairings[self.number]
        return {self.example.first_held + at for at in (*pairing.unpaired, *pairing.differing)}

    @property
    def fixed(self) -> set[int]:
        """Those that no call changes by much. Weights with other values may have been computed from any others."""
        example, differing = self.example, self.kernel.facts.pairings[self.number].differing
        return set(range(example.first_held, len(example.leaves))) if differing else self.unpaired

    def traced(self, variant: Variant, earlier: TracedReference | None = None) -> TracedReference:
        call = self.example.call(variant.changed, variant.settings)
        if earlier and (variant.has_nan or earlier.holds_for(call)):
            return earlier
        return TracedReference(self.function, self.example, call, self.options, self.answers_in)


@dataclass(frozen=True)
class PlannedCall:
    """Its label is made from the rest, and is only for people and for a baseline's regions."""

    example: int
    variant: Variant
    way: Way = PLAIN
    words: str = ""  # for its way
    is_repeat: bool = False
    is_moved: bool = False  # the variant's values are near those of its label

    @property
    def is_first(self) -> bool:
        """Of the calls on these inputs."""
        return not (self.words or self.is_repeat)

    @property
    def is_another_mode(self) -> bool:
        """The reference may mean something else there too."""
        return self.way.gradients is not None or self.way.is_interrupted

    @property
    def may_be_refused(self) -> bool:
        return self.variant.may_be_refused or bool(self.words)

    @property
    def since(self) -> int:
        is_new = self.words and not (self.way.layout and self.way.only is None)
        return max(self.variant.since, 4 if is_new else 1)

    @property
    def leave_out(self) -> str:
        """Empty if no option does."""
        return LAYOUTS if self.way.layout else "" if self.variant.is_example else self.variant.leave_out

    @property
    def label(self) -> str:
        parts = [f"example {self.example + 1}"] if self.example else []
        if not (self.example and self.variant.is_example):
            parts.append(self.variant.label)
        if not self.is_first:
            parts.append(self.words or "called again")
        return ", ".join([*parts, "slightly moved"] if self.is_moved else parts)


def first_call(setting: Setting, variant: Variant) -> PlannedCall:
    """At other sizes, a kernel may leave a part of its output unwritten, or write past it."""
    return PlannedCall(
        setting.number, variant, FORWARD_ONLY if variant.has_nan else Way(spoils_memory=variant.is_resized)
    )


def other_ways(
    setting: Setting, reference: TracedReference, first: PlannedCall, configurations: int
) -> Iterator[PlannedCall]:
    """To call the kernel with the same values."""
    if not first.variant.is_example:
        words = "with its programs run backward" + (", in its last configuration" if configurations > 1 else "")
        yield replace(
            first, way=Way(spoils_memory=True, is_backward=True, configuration=configurations - 1), words=words
        )
        return
    yield replace(first, way=Way(spoils_memory=True, is_backward=True), is_repeat=True)
    ways = dict(_layouts(setting, reference)) if setting.options.layouts else {}
    if not (setting.options.is_one_call or setting.options.vary == ()):
        ways |= dict(_modes(setting, reference))
        ways |= {f"configuration {at + 1} of the autotuner": Way(configuration=at) for at in range(1, configurations)}
    yield from (replace(first, way=way, words=words) for words, way in ways.items())


def _layouts(setting: Setting, reference: TracedReference) -> Iterator[tuple[str, Way]]:
    example, vary = setting.example, setting.options.vary
    yield from ((layout, Way(layout)) for layout in example.kernel_library.layouts if example.varied)
    if vary == ():
        return
    arrays = [
        (at, leaf.name, leaf.values)
        for at, leaf in enumerate(example.leaves)
        if leaf.argument and (leaf.is_varied or vary is None)
    ]
    arrays += [(COTANGENTS, "the cotangent", x) for x in sorted(reference.cotangents.values(), key=np.size)[-1:]]
    is_alone = len(arrays) == len(example.varied) == 1
    for layout in () if is_alone else example.kernel_library.layouts:
        for at, name, values in arrays:
            if steps_for(layout, squeezed := values.squeeze().shape) != steps_for("", squeezed):
                yield f"only {name} {layout}", Way(layout, at)


def _modes(setting: Setting, reference: TracedReference) -> Iterator[tuple[str, Way]]:
    example = setting.example
    if not example.kernel_library.has_memory:
        return
    # A second call would rightly change what the first one has written.
    if not (reference.trace.written or any(name.startswith(LEFT_IN) for name in reference.trace.outputs)):
        yield "with another call before its results are used", Way(is_interrupted=True)
    wanted = [at for at, leaf in enumerate(example.leaves) if leaf.has_gradient]
    if wanted:
        yield "without gradients", FORWARD_ONLY
    if len(wanted) > 1 and reference.cotangents:
        first, last = (example.leaves[at].name for at in (wanted[0], wanted[-1]))
        yield f"with a gradient only for {first}", Way(gradients=frozenset(wanted[:1]))
        yield f"with a gradient only for {last}", Way(gradients=frozenset(wanted[-1:]))
        if len(wanted) > 2:
            yield f"without a gradient for {first}", Way(gradients=frozenset(wanted[1:]))


def harder_variants(setting: Setting, reference: TracedReference) -> Iterator[Variant]:
    """`reference` is as it was traced on the example."""
    example, seed = setting.example, setting.options.seed
    varies_cotangents = bool(reference.cotangents) and setting.options.vary != ()
    for generator in harder.FOR_COMPARE:
        for variant in generator(example.varied, seed):
            is_new = variant.changed or (varies_cotangents and variant.cotangents is not Cotangents.USUAL)
            # Where all indices tie, each choice leads to another answer that is as right.
            if is_new and not (variant.has_ties and reference.picks_indices):
                yield from setting.domains.variants_for(variant)
    if constant := constant_arrays(setting, reference):
        yield harder.made_uneven(constant, seed)


def constant_arrays(setting: Setting, reference: TracedReference) -> list[Varied]:
    """Those that no other input varies. A kernel with copies that we cannot find would not see a change."""
    example, fixed = setting.example, setting.fixed
    return [
        example.as_varied(at)
        for at, leaf in enumerate(example.leaves if setting.options.vary is None else ())
        if at not in fixed and leaf.is_float and not leaf.is_varied and harder.is_constant(leaf.values)
        if reference.reads(at)
    ]
