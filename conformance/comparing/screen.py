"""Tries a large call on tiles first. Only a pass counts there: any doubt is left to the call as it was planned."""

from collections.abc import Sequence

import numpy as np

from conformance.comparing.calls import Setting, first_call
from conformance.comparing.judging import History, OnTiles, is_as_sharp
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller
from conformance.comparing.tile_plans import Plan, TilePlans
from conformance.comparing.tiled import TiledReference, choose
from conformance.comparing.trial import InputTrial
from conformance.engine.scores import Score
from conformance.inputs.draws import Draws
from conformance.inputs.harder import EXAMPLE, THE_EXAMPLE, Cotangents, Variant
from conformance.program.arrays.node import NoValue


def _is_blinder(trial: InputTrial, history: History) -> bool:
    """Than the example."""
    blind = (answer.quantity for answer in trial.first_reply.answers if answer.score.zeros_would_pass)
    return any(at not in history.scores or not history.scores[at].zeros_would_pass for at in blind)


class TileScreen:
    """For one trace of the reference."""

    def __init__(self, setting: Setting, reference: TracedReference) -> None:
        self._setting, self._reference, self._plans = setting, reference, TilePlans(setting, reference)
        self._is_sharp: bool | None = None

    def passed(self, variant: Variant, history: History) -> InputTrial | None:
        """Other sizes are tried for the terms and elements that a kernel may lose there."""
        if variant.is_local or not (variant.is_resized or self._stand_for_the_example(history)):
            return None
        plans = self._plans.for_every_sum if variant.is_resized else self._plans.quickest
        trials = self._trials(plans, variant, history)
        # Only hard values may leave a result too uncertain to judge, with tiles or without.
        if (variant.is_resized or not variant.is_hard) and any(_is_blinder(trial, history) for trial in trials):
            return None
        return trials[0] if trials and (variant.is_resized or self._is_as_finite(variant, trials[0])) else None

    def _stand_for_the_example(self, history: History) -> bool:
        """Whether the quickest tiles see as much of its own values as it does."""
        if self._is_sharp is None:
            trials = self._trials(self._plans.quickest, Variant(EXAMPLE), history)
            answers = (answer for trial in trials for answer in trial.first_reply.answers)
            self._is_sharp = bool(trials) and all(
                is_as_sharp(each.score, history.scores.get(each.quantity, Score())) for each in answers
            )
        return self._is_sharp

    def _is_as_finite(self, variant: Variant, on_tiles: InputTrial) -> bool:
        """On the variant's own values. One too rare for the tiles may overflow, which takes no truth to see."""
        if not variant.changed:
            return True
        call, tiled = first_call(self._setting, variant), on_tiles.reference
        assert isinstance(tiled, TiledReference)
        reply = Caller(self._setting, self._reference, call).reply(call)
        expected = {answer.quantity: answer.got for answer in on_tiles.first_reply.answers}
        return reply.is_plain and all(
            np.array_equal(x.got[beyond], tiled.in_full(x.quantity, expected[x.quantity])[beyond], equal_nan=True)
            for x in reply.answers
            if (beyond := ~np.isfinite(x.got)).any()
        )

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
            if not self._keeps_the_domains(tiled := self._tiled(plan, variant), variant):
                return []
            try:
                trials.append(InputTrial(self._setting, tiled, variant, history))
            except NoValue:
                return []
            if not trials[-1].leaves_no_doubt:
                return []
        return trials

    def _keeps_the_domains(self, tiled: TiledReference, variant: Variant) -> bool:
        """A kernel that relies on sorted values may do anything on others."""
        domains, values = self._setting.domains, self._setting.example.call(variant.changed).values
        shown = (at for at in range(len(values)) if domains.shows_any(at))
        return all(domains.keeps(at, tiled.repeated(tiled.leaves[at], values[at])) for at in shown)

    def _tiled(self, plan: Plan, variant: Variant) -> TiledReference:
        reference, setting = self._reference, self._setting
        arrays = [(reference.leaves[at], values) for at, values in variant.changed.items()]
        if variant.cotangents is not Cotangents.USUAL:
            arrays += [(node, variant.cotangents.of(reference.cotangents[at])) for at, node in reference.seeds.items()]
        draws = Draws(setting.options.seed, *variant.label.encode())
        return TiledReference(reference, plan, choose(plan.tiles, arrays, draws))
