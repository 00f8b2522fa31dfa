"""Tries a large call on tiles first. Only a pass counts there: any doubt is left to the call as it was planned."""

from collections.abc import Sequence

from conformance.comparing.calls import Setting, first_call
from conformance.comparing.judging import History, OnTiles
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller
from conformance.comparing.tile_plans import Plan, TilePlans
from conformance.comparing.tiled import TiledReference, choose
from conformance.comparing.trial import InputTrial
from conformance.inputs.draws import Draws
from conformance.inputs.harder import THE_EXAMPLE, Cotangents, Variant
from conformance.program.arrays.node import NoValue


class TileScreen:
    """For one trace of the reference."""

    def __init__(self, setting: Setting, reference: TracedReference) -> None:
        self._setting, self._reference, self._plans = setting, reference, TilePlans(setting, reference)

    def passed(self, variant: Variant, history: History) -> InputTrial | None:
        """Other sizes are tried for the terms and elements that a kernel may lose there."""
        if variant.is_local:
            return None
        if variant.is_resized:
            return next(iter(self._trials(self._plans.for_every_sum, variant, history)), None)
        trials = self._trials(self._plans.quickest, variant, history)
        return trials[0] if trials and self._is_as_finite(variant, trials[0]) else None

    def _is_as_finite(self, variant: Variant, on_tiles: InputTrial) -> bool:
        """On the variant's own values. One too rare for the tiles may overflow, which takes no truth to see."""
        if not variant.changed:
            return True
        call = first_call(self._setting, variant)
        reply = Caller(self._setting, self._reference, call).reply(call)
        return reply.is_plain and reply.not_finite <= on_tiles.first_reply.not_finite

    def of_the_example(self) -> dict[int, OnTiles]:
        """By quantity, the least sharp that any of its tiles show."""
        trials = self._trials(self._plans.for_every_sum, THE_EXAMPLE, History())
        found = [trial.findings_on_tiles for trial in trials]
        quantities = range(len(self._reference.quantities))
        if not found or any(len(each) < len(quantities) for each in found):
            return {}
        return {at: max((each[at] for each in found), key=lambda each: each.resolution) for at in quantities}

    def _trials(self, plans: Sequence[Plan], variant: Variant, history: History) -> list[InputTrial]:
        """None at all, if one of them leaves a doubt."""
        trials = []
        for plan in plans:
            try:
                trials.append(InputTrial(self._setting, self._tiled(plan, variant), variant, history))
            except NoValue:
                return []
            if not trials[-1].leaves_no_doubt:
                return []
        return trials

    def _tiled(self, plan: Plan, variant: Variant) -> TiledReference:
        reference, setting = self._reference, self._setting
        arrays = [(reference.leaves[at], values) for at, values in variant.changed.items()]
        if variant.cotangents is not Cotangents.USUAL:
            arrays += [(node, variant.cotangents.of(reference.cotangents[at])) for at, node in reference.seeds.items()]
        draws = Draws(setting.options.seed, *variant.label.encode())
        return TiledReference(reference, plan, choose(plan.tiles, arrays, draws))
