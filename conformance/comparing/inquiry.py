"""All the trials for one example, and the results that they go into."""

from collections.abc import Callable, Sequence

from conformance.comparing.calls import Setting
from conformance.comparing.judging import History
from conformance.comparing.record import ResultDraft
from conformance.comparing.reference import ComparedQuantity, TracedReference
from conformance.comparing.screen import TileScreen
from conformance.comparing.trial import Ending, InputTrial
from conformance.errors import UsageError
from conformance.inputs.harder import Variant
from conformance.program.arrays.node import NoValue
from conformance.results import Check
from conformance.steps import trying


class Inquiry:
    def __init__(
        self, setting: Setting, reference: TracedReference,
        record_of: Callable[[ComparedQuantity, TracedReference], ResultDraft],
    ) -> None:  # fmt: skip
        """`reference` is as it was traced on the example."""
        self.setting, self.reference, self._record_of, self._history = setting, reference, record_of, History()
        self._screen = TileScreen(setting, reference)
        self.records = [record_of(quantity, reference) for quantity in reference.quantities]

    @property
    def is_over(self) -> bool:
        return bool(self.setting.kernel.given_up) or (
            self.setting.options.is_tryout and any(x.fails for x in self.records)
        )

    @property
    def is_plainly_wrong(self) -> bool:
        """An output is wrong on the example itself, or every gradient is."""
        wrong, quantities = self._history.wrong, self.reference.quantities
        return len(wrong) == len(quantities) or any(quantities[at].check == Check.FORWARD for at in wrong)

    def begin(self, variant: Variant) -> bool:
        """With the inputs that the reference was traced on. Says whether there was anything to judge."""
        if not self.records:
            return False
        try:
            self.record(trial := self._trial(self.reference, variant))
        except NoValue as error:
            raise UsageError(str(error)) from None
        return trial.has_answers

    def _records_for(self, variant: Variant, reference: TracedReference) -> list[ResultDraft]:
        """An output that only another option gives has no result of its own."""
        if not variant.may_be_refused:
            return [self._record_of(quantity, reference) for quantity in reference.quantities]
        known = {(x.check, x.name): record for x, record in zip(self.reference.quantities, self.records, strict=True)}
        return [known.get((x.check, x.name), self.records[0]) for x in reference.quantities]

    def _trial(self, reference: TracedReference, variant: Variant, *, may_tile: bool = False) -> InputTrial:
        is_alike = [(x.check, x.name) for x in reference.quantities] == [
            (x.check, x.name) for x in self.reference.quantities
        ]
        history = self._history if is_alike else History(peak=self._history.peak, assumptions=self._history.assumptions)
        history.failing = {at for at, record in enumerate(self._records_for(variant, reference)) if record.fails}
        screen = self._screen if reference is self.reference else TileScreen(self.setting, reference)
        if variant.is_example:
            return InputTrial(self.setting, reference, variant, history, screen.of_the_example)
        return (may_tile and screen.passed(variant, history)) or InputTrial(self.setting, reference, variant, history)

    def examine(
        self, variant: Variant, is_meant: Callable[[TracedReference], bool] = bool, *, may_tile: bool = True
    ) -> InputTrial | None:
        """None if the reference has no answer there, or the call would show nothing new."""
        if self.is_over or (variant.breaks and variant.breaks in self._history.assumptions):
            return None
        trying(variant.label)
        try:
            reference = self.setting.traced(variant, self.reference)
        except UsageError as error:
            self._leave_out(variant, error)
            return None
        try:
            is_wanted = reference.quantities and is_meant(reference)
            return self._trial(reference, variant, may_tile=may_tile) if is_wanted else None
        except NoValue as error:
            self._leave_out(variant, error)
            return None

    def _leave_out(self, variant: Variant, error: Exception) -> None:
        for record, node in () if variant.may_be_refused else zip(self.records, self.reference.results, strict=True):
            record.left_out[str(error).partition("\n")[0]] += node.size

    def record(self, trial: InputTrial | None) -> None:
        if trial:
            trial.record(self._records_for(trial.variant, trial.reference.whole))
            if trial.variant.settings and not trial.variant.is_resized and trial.ending is Ending.PASSED:
                self._note_passed([trial.variant.label])

    def _note_passed(self, labels: Sequence[str]) -> None:
        """If the example is wrong, they were only no worse."""
        self.records[0].compared.tried += [] if self._history.wrong else labels

    def note_sizes(self, passed: Sequence[str], refused: Sequence[str], choosy: Sequence[str]) -> None:
        self._note_passed(passed)
        self.records[0].compared.refused += refused
        self.records[0].compared.refused_kinds += [f"another {name}" for name in choosy]
