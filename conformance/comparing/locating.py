"""After the trials of an example: says in which layer a kernel is wrong, and fails one that the whole has hidden."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from conformance.comparing.answers import AnswerFault
from conformance.comparing.calls import PlannedCall
from conformance.comparing.departure import find_departure
from conformance.comparing.example import plain_name
from conformance.comparing.inquiry import Inquiry
from conformance.comparing.kernel import Study
from conformance.comparing.layers import Judge, LayerReport, WrongLayer, judge_layers
from conformance.comparing.record import FindingKey
from conformance.comparing.replies import Caller
from conformance.comparing.reply_recorder import ReplyRecorder
from conformance.inputs.harder import Variant
from conformance.libraries.ways import Way
from conformance.results import Check, Finding
from conformance.steps import stage

_HIDDEN = "the outputs pass, since the rounding of the other layers hides this error"
_NONE_IS_WRONG = "no module is wrong on its own inputs, of the {} that could be paired and judged; they ran eagerly"


def locate(inquiry: Inquiry, first: Variant, judge: Judge) -> None:
    """`first` is what the inquiry began with."""
    setting, facts = inquiry.setting, inquiry.setting.kernel.facts
    if inquiry.is_over or not inquiry.records:
        return
    plain, failing = PlannedCall(setting.number, first), _first_failing(inquiry)
    if facts.has_layers:
        # A fault that the first inputs hide in the whole may still show in its layer.
        _by_layers(inquiry, [plain, failing] if failing and failing.label != plain.label else [plain], judge)
    # Quantised operands depart from the reference at once, and by right.
    elif facts.is_a_port and failing and any(_failures(inquiry)) and not inquiry.reference.precision.operand_step:
        report = _studied(inquiry, failing, find_departure)
        if isinstance(report, LayerReport):
            _lay_to(inquiry, report.path, report.note)


def _by_layers(inquiry: Inquiry, calls: Sequence[PlannedCall], judge: Judge) -> None:
    compared, fails = inquiry.records[0].compared, any(record.fails for record in inquiry.records)
    is_swamped = any(record.is_swamped for record in inquiry.records)
    for planned in calls:
        report = _studied(inquiry, planned, partial(judge_layers, judge, inquiry.setting.options, fails, is_swamped))
        if isinstance(report, AnswerFault) and not fails:
            compared.warnings.append(f"its modules could not be judged one by one: {report.message}")
        if not isinstance(report, LayerReport):
            return
        compared.layers = report.layers if report.wrong or not compared.layers else compared.layers
        for quantity, record in zip(inquiry.reference.quantities, inquiry.records, strict=True):
            if quantity.check == Check.GRAD and quantity.position in report.right_gradients:
                record.pass_by_its_layer(inquiry.reference.leaves[quantity.position].size)
        if report.wrong:
            for layer in () if fails else report.wrong:
                _add_hidden(inquiry, planned, layer)
            first = report.wrong[0]
            for finding in _failures(inquiry):
                if finding.kind != "no_gradient" or first.check == Check.GRAD:
                    _take_the_cause(finding, first.finding)
                    finding.layer, finding.layer_note = report.path, report.note
            return
    if count := len({layer.module for layer in compared.layers}):
        _lay_to(inquiry, None, _NONE_IS_WRONG.format(count))


def _studied(inquiry: Inquiry, planned: PlannedCall, study: Study) -> object:
    setting = inquiry.setting
    call = Caller(setting, setting.traced(planned.variant, inquiry.reference), planned).call
    with stage("layer by layer"):
        return setting.kernel.study(setting.number, replace(call, way=Way(planned.way.layout, planned.way.only)), study)


def _lay_to(inquiry: Inquiry, path: str | None, note: str) -> None:
    for finding in _failures(inquiry):
        finding.layer, finding.layer_note = path, note


def _take_the_cause(finding: Finding, of_the_layer: Finding) -> None:
    """Many later layers make a repeating error look random. A message begins with its cause, if it has one."""
    if of_the_layer.blames and of_the_layer.blames != finding.blames:
        rest = finding.message.partition("\n")[2] if finding.blames else finding.message
        finding.blames, finding.message = of_the_layer.blames, f"{of_the_layer.message.splitlines()[0]}\n{rest}".strip()


def _first_failing(inquiry: Inquiry) -> PlannedCall | None:
    calls = (record.first_failing_call for record in inquiry.records)
    return next((x for x in calls if x and x.example == inquiry.setting.number and not x.variant.has_nan), None)


def _failures(inquiry: Inquiry) -> Iterator[Finding]:
    """Of values, and not yet laid to a layer on another example."""
    findings = (finding for record in inquiry.records for finding in record.findings.values())
    return (x for x in findings if x.is_of_values and not x.tolerated and x.layer is None)


def _add_hidden(inquiry: Inquiry, call: PlannedCall, layer: WrongLayer) -> None:
    """Its label has the layer, so that a baseline excuses no other."""
    setting, reference, records, theirs = inquiry.setting, inquiry.reference, inquiry.records, layer.finding
    record = next((each for each in records if each.result.check == layer.check), records[0])
    recorder = ReplyRecorder(setting, reference, Caller(setting, reference, call), records, "")
    finding = Finding(kind=theirs.kind, severity=theirs.severity, message=_HIDDEN)
    recorder.add(record, finding, call := replace(call, words=f"in {plain_name(layer.path)}"), "")
    record.findings[FindingKey.of(finding)].cells[call.label] = max(theirs.cells.values())
