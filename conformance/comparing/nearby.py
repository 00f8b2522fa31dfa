"""Calls the kernel on inputs that have moved a little, and finds the truth there."""

from dataclasses import replace

import numpy as np

from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.reference import TracedReference
from conformance.comparing.replies import Caller, Reply
from conformance.engine.exact_run import ExactRun, run_in
from conformance.engine.fixed_noise import Movement
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.inputs.harder import Variant, is_constant, is_mask
from conformance.inputs.nearby import moved
from conformance.program.arrays.devices.device import Device
from conformance.program.arrays.node import NoValue

# By quantity: the kernel's answer, the truth, and its digits beyond float64.
NearbyAnswers = dict[int, tuple[Array, Array, Array | None]]


class Nearby:
    """Arguments move only if they may be varied, and what the reference holds only if the kernel sees the change."""

    def __init__(
        self, setting: Setting, reference: TracedReference, variant: Variant, replies: list[Reply],
        device: Device | None, size: float,
    ) -> None:  # fmt: skip
        """A call that crashes or hangs is added to the `replies`."""
        self._setting, self._reference, self._variant, self._size = setting, reference, variant, size
        self.movement, self.count = Movement(reference.model.sites), 0
        self._replies, self._device = replies, device
        example, unpaired = setting.example, setting.unpaired
        self._arrays = [
            example.as_varied(at)
            for at, leaf in enumerate(example.leaves)
            if leaf.is_varied or (leaf.is_float and not leaf.argument and at not in unpaired and reference.reads(at))
            if not is_mask(leaf.values) and not (leaf.values.size == 1 and is_constant(leaf.values))
        ]

    @property
    def can_move(self) -> bool:
        return self._setting.options.vary != () and bool(self._arrays or self._reference.cotangents)

    def next(self) -> NearbyAnswers:
        """Empty if the kernel or the reference has none there."""
        setting, key = self._setting, (self._setting.options.seed, self.count)
        self.count += 1
        changed = dict(self._variant.changed)
        for x in self._arrays:
            values = moved(old := changed.get(x.position, x.values), self._size, (*key, 0, x.position), x.bounds)
            changed[x.position] = values if self._variant.breaks else setting.domains.restored(x.position, values, old)
        variant = replace(self._variant, changed=changed)
        try:
            reference = setting.traced(variant, self._reference)
            if [node.shape for node in reference.results] != [node.shape for node in self._reference.results]:
                return {}
            return self._answers(reference, PlannedCall(setting.number, variant, is_moved=True), key)
        except (UsageError, NoValue):
            return {}

    def _answers(self, reference: TracedReference, planned: PlannedCall, key: tuple[int, ...]) -> NearbyAnswers:
        caller = Caller(self._setting, reference, planned, lambda at, x: moved(x, self._size, (*key, 1, at)))
        model = reference.model
        reply = caller.reply(planned)
        if any(fault.kind in ("crash", "hang") for fault in reply.faults.values()):
            self._replies.append(reply)
        movement, first = None if model.is_wide else self.movement, self._reference
        if movement and reference is not first:  # it knows the nodes of the first graph
            self._exact(first, caller, movement)
        exact = self._exact(reference, caller, movement if reference is first else None)
        return {
            at: (answer.got, np.ravel(exact.values[at]), None if (rest := exact.excess[at]) is None else np.ravel(rest))
            for answer in reply.answers
            for at in [answer.quantity]
        }

    def _exact(self, reference: TracedReference, caller: Caller, movement: Movement | None) -> ExactRun:
        model, inputs = reference.model, reference.inputs(caller.call)
        if self._device:
            return ExactRun.of(model.real, model.run_on(self._device, inputs, movement))
        return run_in(model.real, model.program, inputs, movement)
