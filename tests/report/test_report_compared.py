"""What the text reports say about the results of `compare`."""

import re
from xml.etree import ElementTree

import pytest
from report_samples import KINDS_OF_INPUT, compared_finding, compared_result, hostile_comparison, run

from conformance.report.diff import compare
from conformance.report.diff_text import render
from conformance.report.junit import junit_xml
from conformance.report.tables import accuracy_markdown
from conformance.report.terminal import failure_texts, summary

FAILURE = """\
FAIL the kernel against norm, float32: inaccurate
  in     the gradient of weight
  input  the example (shapes [4, 400], [400]; seed 0)
  note   the errors are only in the last 2 rows
         on average 3.3 bits are right there, and at least 7.0 should be
  worst  element [3, 399]
  got    0.0
  want   8.244615e-09 (0x1.1b4866p-27)
  error  absolute 8.2e-9, relative 1: no digit right (10 ULP)
  budget 4 ULP, or 3.6e-15 here (from the reference's dtypes)
  also   on 21 more kinds of input: all of one sign; x times 1; x times 2; and 18 more
  rerun  conformance compare k.py ref.py --replay inputs/a.npz"""
NO_VALUE = {"got": None, "want": None, "error": None, "budget": None, "severity": "wrong"}


def junit_text(sample):
    return "".join(ElementTree.fromstring(junit_xml(sample)).itertext())


def test_a_failure_reads_the_same_everywhere():
    sample = run(compared_result(compared_finding(wrt=1), wrt="weight"))
    assert failure_texts(sample) == [FAILURE]
    assert FAILURE in summary(sample, None)
    assert FAILURE in junit_text(sample)


@pytest.mark.parametrize(
    ("changes", "labels"),
    [
        ({"kind": "spread"}, "in input note rerun"),
        ({"kind": "nonfinite", "error": 1e300, "budget": None}, "in input note worst got want rerun"),
        ({"kind": "no_gradient", **NO_VALUE}, "in input note rerun"),
        ({"kind": "crash", **NO_VALUE}, "input note rerun"),
    ],
)
def test_a_failure_has_only_the_rows_that_apply(changes, labels):
    (text,) = failure_texts(run(compared_result(compared_finding(["the example"], **changes))))
    assert re.findall(r"^  (\w+)", text, re.MULTILINE) == labels.split()


def test_a_call_that_failed_is_reported_once():
    results = [compared_result(compared_finding(kind="crash", **NO_VALUE), wrt=name) for name in ("", "x", "weight")]
    assert len(failure_texts(run(*results))) == 1


def test_a_module_with_many_parameters_has_its_output_first_and_a_short_summary():
    gradients = [compared_result(compared_finding(severity="wrong"), wrt=f"layer{at}") for at in range(200)]
    text = summary(run(compared_result(compared_finding()), *gradients), None)
    assert re.findall("^  in +the (\\w+)", text, re.MULTILINE) == ["output", "gradient", "gradient", "gradient"]
    assert "197 more failing findings" in text and len(text.splitlines()) < 100


@pytest.mark.parametrize("report", [lambda sample: summary(sample, None), junit_text, accuracy_markdown])
def test_a_pass_says_how_much_it_saw(report):
    written = compared_finding(kind="mutation", tolerated=True, message="the call wrote into x", **NO_VALUE)
    weak = compared_result(
        written,
        seen={"fallbacks": ["aten.lgamma"], "warnings": ["example 2 is so weak that zeros would pass"]},
        refused=["transposed in memory"],
        not_judged=7,
        not_judged_why={"the reference has no steady finite value": 7},
    )
    text = report(run(weak))
    assert re.search("2.1e-3.*3.4e-3.*1.7e-3.*1.4e-2", text, re.DOTALL)
    for words in ("aten.lgamma", "so weak", "transposed in memory", "7 values: the reference has no", "wrote into x"):
        assert words in text
    assert "profile" not in text and "ULP" not in text


def test_a_gradient_that_was_not_judged_is_named():
    unjudged = compared_result(wrt="x", status="unsupported", points=0, reason="nothing could be judged: no elements")
    assert "Not judged (gradient of x): nothing could be judged" in summary(run(compared_result(), unjudged), None)


def test_users_text_stays_text():
    sample = hostile_comparison()
    for text in (summary(sample, None), *failure_texts(sample), junit_text(sample), accuracy_markdown(sample)):
        assert "img src" in text and text.replace("\n", "").isprintable()
    assert not re.search(r"(?<!\\)[<\[`]", accuracy_markdown(sample))


def test_a_diff_names_the_kinds_of_input_that_newly_fail():
    old, new = (run(compared_result(compared_finding(KINDS_OF_INPUT[:count]))) for count in (20, 21))
    assert "now also on x times 262144: inaccurate on the example and 20 more" in render(compare(old, new))


def test_a_diff_goes_by_the_error_in_norm():
    old = run(compared_result())
    assert not compare(old, run(compared_result(max_ulp=1e4))).of("drifted")
    assert "2.1e-3 -> 3.0e-3" in render(compare(old, run(compared_result(seen={"error": 0.003}))))


def test_a_fault_whose_inputs_were_not_made_is_not_gone():
    old = run(compared_result(compared_finding(["x times 256"])))
    assert compare(old, run(compared_result())).of("better")
    assert not compare(old, run(compared_result(seen={"inputs": ["the example"]}))).of("better")


def test_a_row_whose_figures_are_healthy_says_that_another_call_fails():
    later = compared_result(compared_finding(KINDS_OF_INPUT[1:]), wrt="x")
    text = summary(run(compared_result(compared_finding()), later), None)
    assert re.search(r"output +fail +2\.1e-3", text)
    assert re.search(r"gradient of x +fail \(elsewhere\) +2\.1e-3", text)


def test_a_reference_without_a_name_is_not_called_lambda():
    text = summary(run(compared_result(compared_finding(), op="lambda")), None)
    assert "against the reference, float32" in text and "lambda" not in text


def test_the_tests_that_check_no_gradient_are_named():
    def of(test, **changes):
        return compared_result(seen={"test": test}, backend="torch", **changes)

    both = [of("test_both"), of("test_both", wrt="x")]
    assert "No gradient was checked in test_values;" in summary(run(*both, of("test_values")), None)
    assert "No gradient was checked;" in summary(run(of("test_values")), None)
    assert "No gradient" not in summary(run(*both), None)


def test_a_kernel_with_its_references_name_is_told_apart():
    sample = run(compared_result(compared_finding(), op="Sequential", seen={"kernel": "Sequential"}))
    assert failure_texts(sample)[0].startswith("FAIL the kernel against Sequential,")
