"""The first stage of a comparison: which calls the kernel gets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from conformance.comparing.example import UserExample
from conformance.comparing.kernel import Kernel
from conformance.comparing.options import CompareOptions
from conformance.comparing.reference import TracedReference
from conformance.formats import Format
from conformance.inputs import harder
from conformance.inputs.assumptions import ShownDomains
from conformance.inputs.harder import Cotangents, Variant, Varied
from conformance.libraries.caller import Function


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
        return ShownDomains(self.example.varied)

    @property
    def unpaired(self) -> set[int]:
        """The leaves that the reference holds, and of which the kernel may have copies that we cannot find."""
        return {self.example.first_held + at for at in self.kernel.facts.pairings[self.number].unpaired}

    def traced(self, variant: Variant, earlier: TracedReference | None = None) -> TracedReference:
        call = self.example.call(variant.changed)
        if earlier and earlier.holds_for(call):
            return earlier
        return TracedReference(self.function, self.example, call, self.options, self.answers_in)


@dataclass(frozen=True)
class PlannedCall:
    """Its label is made from the rest, and is only for people and for a baseline's regions."""

    example: int
    variant: Variant
    layout: str = ""
    is_repeat: bool = False
    spoils_memory: bool = False
    is_moved: bool = False  # the variant's values are near those of its label

    @property
    def is_first(self) -> bool:
        """Of the calls on these inputs."""
        return not (self.layout or self.is_repeat)

    @property
    def label(self) -> str:
        parts = [f"example {self.example + 1}"] if self.example else []
        if not (self.example and self.variant.is_example):
            parts.append(self.variant.label)
        if not self.is_first:
            parts.append(self.layout or "called again")
        return ", ".join([*parts, "slightly moved"] if self.is_moved else parts)


def other_ways(setting: Setting, first: PlannedCall) -> Iterator[PlannedCall]:
    """To call the kernel with the same values."""
    yield replace(first, is_repeat=True, spoils_memory=True)
    if setting.options.layouts and setting.example.varied:
        yield from (replace(first, layout=layout) for layout in setting.example.library.layouts)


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
    example, unpaired = setting.example, setting.unpaired
    return [
        example.as_varied(at)
        for at, leaf in enumerate(example.leaves if setting.options.vary is None else ())
        if at not in unpaired and leaf.is_float and not leaf.is_varied and harder.is_constant(leaf.values)
        if reference.reads(at)
    ]
