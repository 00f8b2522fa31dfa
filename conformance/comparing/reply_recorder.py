"""Adds findings for one set of inputs to the results, and records how its calls went."""

from collections.abc import Sequence

from conformance.comparing.calls import PlannedCall, Setting
from conformance.comparing.pasted import test_to_paste
from conformance.comparing.record import FindingKey, ResultDraft
from conformance.comparing.reference import TracedReference
from conformance.comparing.replay import replay_line
from conformance.comparing.replies import Caller, Reply
from conformance.engine.scores import Score
from conformance.results import ArrayWitness, Finding

_SHAPES_SHOWN = 6
_WATCHES_MEMORY_SINCE = 4


class ReplyRecorder:
    def __init__(
        self, setting: Setting, reference: TracedReference, caller: Caller, records: Sequence[ResultDraft], note: str
    ) -> None:
        """Each failure gets the `note`."""
        self._setting, self._reference, self._caller = setting, reference, caller
        self.records, self.note, self._replay_line = records, note, ""

    def add_reply(self, reply: Reply, assumption: str) -> None:
        """All of it but the values. Anything may happen on inputs that break an `assumption`."""
        call, records = reply.call, self.records
        for record, node in zip(records, self._reference.results, strict=True) if reply.is_outside_the_domain else ():
            record.left_out["the reference raises on these inputs, or has no value"] += node.size
        for record in (records[at] for at in reply.refused):
            if call.way.layout and call.way.only is None:
                record.result.refused = sorted({*record.result.refused, call.way.layout})
            elif not call.variant.is_resized and call.way.layout not in record.result.refused:
                record.compared.refused.append(call.label)
                record.compared.refused_kinds.append(call.label)
        for at, fault in reply.faults.items():
            self.add(records[at], Finding(kind=fault.kind, severity="wrong", message=fault.message), call, assumption)
        for answer in reply.answers if call.variant.is_example and not call.is_moved else ():
            records[answer.quantity].saw(answer.got.tobytes())
        if reply.overwritten:
            message = f"the call wrote into {', '.join(reply.overwritten)}"
            records[0].add(Finding(kind="mutation", severity="minor", tolerated=True, message=message), call.label)
        for kind, sentences in (("mutation", reply.mutations), ("memory", reply.strays)):
            if sentences:
                finding = Finding(kind=kind, severity="wrong", message="\n".join(sentences))
                self.add(records[0], finding, call, assumption, since=_WATCHES_MEMORY_SINCE)

    def add(
        self, record: ResultDraft, finding: Finding, call: PlannedCall, assumption: str, found: Score | None = None,
        since: int = 1,
    ) -> None:  # fmt: skip
        setting, options, made = self._setting, self._setting.options, self._caller.call
        finding.message = f"{self.note}\n{finding.message}".strip()
        if assumption:
            finding.assumption, finding.tolerated = assumption, not options.strict
            finding.message = f"the kernel assumes that {assumption}, as in the example\n{finding.message}"
        shapes = [list(x.shape) for leaf, x in zip(made.leaves, made.values, strict=True) if leaf.argument]
        index = finding.array.index if finding.array else []
        finding.array = ArrayWitness(call.label, shapes[:_SHAPES_SHOWN], options.seed, index)
        is_saved = not (options.is_one_call or options.is_tryout or options.is_a_layer or finding.tolerated)
        if is_saved and FindingKey.of(finding) not in record.findings:
            in_python = "conformance.assert_matches(kernel, reference, args"
            self._replay_line = self._replay_line or replay_line(
                made, call.variant, call.example, setting.name, options, in_python
            )
            finding.rerun, finding.test = self._replay_line, test_to_paste(setting, call.variant)
        finding.wrt = record.wrt
        record.add(finding, call.label, found)
        record.was_found_on(call, FindingKey.of(finding), since)
