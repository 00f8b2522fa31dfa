"""After the trials of an example: says in which layer a kernel is wrong, and fails one that the whole has hidden."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from conformance.comparing.answers import AnswerFault
from conformance.comparing.calls import PlannedCall
from conformance.comparing.inquiry import Inquiry
from conformance.comparing.layers import Judge, LayerReport, WrongLayer, judge_layers
from conformance.comparing.record import FindingKey
from conformance.comparing.replies import Caller
from conformance.comparing.reply_recorder import ReplyRecorder
from conformance.errors import UsageError
from conformance.inputs.harder import Variant
from conformance.libraries.ways import Way
from conformance.results import Finding
from conformance.steps import stage

_JUDGES_LAYERS_SINCE = 4
_HIDDEN = "the outputs pass, since the rounding of the other layers hides this error"
_NONE_IS_WRONG = "no module is wrong on its own inputs when it runs eagerly, so look at the code around them"


def locate(inquiry: Inquiry, first: Variant, judge: Judge) -> None:
    """`first` is what the inquiry began with."""
    setting, records = inquiry.setting, inquiry.records
    if not setting.kernel.facts.has_layers or setting.kernel.given_up or not records:
        return
    report: object = None
    for planned in _calls(inquiry, first):
        try:
            reference = setting.traced(planned.variant, inquiry.reference)
        except UsageError:
            continue
        caller = Caller(setting, reference, planned)
        call = replace(caller.call, way=Way(planned.way.layout, planned.way.only))
        with stage("layer by layer"):
            report = setting.kernel.study(setting.number, call, partial(judge_layers, judge, setting.options))
        if isinstance(report, AnswerFault) and not any(record.fails for record in records):
            records[0].compared.warnings.append(f"its modules could not be judged one by one: {report.message}")
        if not isinstance(report, LayerReport):
            return
        if not records[0].compared.layers or report.wrong:
            records[0].compared.layers = report.layers
        if wrong := report.wrong:
            if not any(record.fails for record in records):
                _add_hidden(wrong, ReplyRecorder(setting, reference, caller, records, ""), planned)
            for finding in _failures(inquiry):
                finding.layer, finding.layer_note = wrong.path, wrong.note
            return
    for finding in _failures(inquiry) if isinstance(report, LayerReport) and report.layers else ():
        finding.layer_note = _NONE_IS_WRONG


def _calls(inquiry: Inquiry, first: Variant) -> Iterator[PlannedCall]:
    """A fault that the first inputs hide in the whole may still show in its layer."""
    yield (plain := PlannedCall(inquiry.setting.number, first))
    calls = (record.first_failing_call for record in inquiry.records)
    failing = next((call for call in calls if call and call.example == plain.example), None)
    if failing and not failing.variant.has_nan and (failing.variant is not first or failing.way.layout):
        yield failing


def _failures(inquiry: Inquiry) -> Iterator[Finding]:
    """Of values, and not yet laid to a layer on another example."""
    findings = (finding for record in inquiry.records for finding in record.findings.values())
    return (x for x in findings if x.is_of_values and not x.tolerated and x.layer is None)


def _add_hidden(wrong: WrongLayer, recorder: ReplyRecorder, call: PlannedCall) -> None:
    record = next((each for each in recorder.records if each.result.check == wrong.check), recorder.records[0])
    theirs = wrong.finding
    cause = theirs.message.partition("\n")[0] if theirs.blames else ""
    finding = Finding(kind=theirs.kind, severity=theirs.severity, blames=theirs.blames, message=f"{cause}\n{_HIDDEN}")
    recorder.add(record, finding, call, "", since=_JUDGES_LAYERS_SINCE)
    record.findings[FindingKey.of(finding)].cells[call.label] = max(theirs.cells.values())
