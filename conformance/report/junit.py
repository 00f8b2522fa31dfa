"""JUnit XML: a suite for each backend and mode, and a test for each result."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from conformance.report import overview
from conformance.report.findings import gravity
from conformance.report.terminal import compared_text, finding_line, finding_text
from conformance.report.text import printable, printable_lines, shorten
from conformance.results import Environment, Result, Run

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(run: Run) -> bytes:
    root = Element("testsuites", name="conformance")
    suites: dict[str, Element] = {}
    for result in run.results:
        name = printable(f"{result.backend}.{result.mode}")
        if name not in suites:
            suites[name] = SubElement(root, "testsuite", name=name)
        case = SubElement(suites[name], "testcase", classname=name, name=printable(result.id))
        _add_outcome(case, result, run.environment)
        if result.compared and (seen := compared_text(result)):
            SubElement(case, "system-out").text = seen
    word, sentence = overview.verdict(run)
    # Without this, a reader of the XML alone would take such a run for a pass.
    if word in ("INCOMPLETE", "NOTHING COMPARED") or run.unmet:
        case = SubElement(SubElement(root, "testsuite", name="run"), "testcase", classname="run", name="run")
        SubElement(case, "error", message=f"{word}: {sentence}")
    for element in [root, *root]:
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _add_outcome(case: Element, result: Result, environment: Environment) -> None:
    if result.status == "pass":
        if result.resolution:
            SubElement(SubElement(case, "properties"), "property", name="resolution", value=f"{result.resolution:g}")
        return
    tag = {"fail": "failure", "error": "error"}.get(result.status, "skipped")
    outcome = SubElement(case, tag, type=result.status)
    findings = sorted(result.findings, key=lambda finding: gravity(result, finding), reverse=True)
    if result.status in ("unsupported", "error") or not findings:
        outcome.set("message", printable(shorten(result.reason, 300)))
        outcome.text = "\n".join(printable_lines(result.reason)) if tag == "error" else None
        return
    outcome.set("message", finding_line(result, findings[0], environment))
    if tag == "failure":
        outcome.text = "\n\n".join(finding_text(result, finding, environment) for finding in findings)
