"""The terminal text, JUnit XML, Markdown tables and the files of a run."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from report_samples import HOSTILE, MINIMAL, SWEEP, finding, flush, hostile_run, result, run, unjudged

from conformance.errors import UsageError
from conformance.formats import FORMATS, hexadecimal
from conformance.report.junit import junit_xml
from conformance.report.output import write_reports
from conformance.report.tables import accuracy_markdown, conventions_markdown
from conformance.report.terminal import finding_line, finding_text, summary
from conformance.report.text import amount, decimal, markdown, markdown_code, percent, scalar
from conformance.results import (
    KINDS,
    ArrayWitness,
    BackendInfo,
    Compared,
    Curve,
    Environment,
    ErrorMap,
    Exhaustive,
    Finding,
    LayerCost,
    Mildest,
    Plane,
    PrecisionCost,
    Result,
    Run,
    Scope,
    read_run,
)

UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\u202e\uffff]")


def message(found, **changes):
    case = result(found, **changes)
    return finding_text(case, found, run(case).environment)


def test_a_failure_reads_as_a_whole():
    found = finding(wrt=0, cotangent="0x1p+0", error=9.28e6, standing_why="over its cap of 20 ULP")
    assert message(found, check="grad").splitlines() == [
        "FAIL tanh grad float32 on torch 2.13.0 (cpu, eager): inaccurate",
        "  x      10.0 (0x1.4p+3)",
        "  got    0.0",
        "  want   8.244615e-09 (0x1.1b4866p-27)",
        "  error  absolute 8.2e-9, relative 1: no digit right (9.3e6 ULP)",
        "  budget 4 ULP, or 3.6e-15 here (the limit in the OpenCL standard)",
        "  where  312 of 4,096 inputs fail, for x in [3.0, 44.0]",
        "  gate   over its cap of 20 ULP",
        "  rerun  conformance eval tanh 0x1.4p+3",
    ]


def test_a_failure_says_what_it_needs():
    found = finding(inputs=["0x1p+0", "3"], wrt=1, wrt2=0, cotangent="-0x1.8p+0", layout="strided", length=7)
    text = message(found, check="grad2", arguments=["x", "n"])
    assert "  n      3\n" in text
    assert "  wrt    n, then x; cotangent -1.5 (-0x1.8p+0)\n" in text
    assert "  needs  a view of every other element, with 7 elements\n" in text


def test_an_array_witness_is_named():
    array = ArrayWitness("tenths", [[65536, 2]], seed=3, index=[1], params={"axis": 0})
    found = finding(inputs=[], span=None, region="ordinary, tall", array=array)
    assert "copies of 0.1; shape [65536, 2], seed 3, axis=0; element [1] of the output" in message(found, op="mean")
    assert "for ordinary values in very long columns" in message(found, op="mean")
    assert "on copies of 0.1, in shape [65536, 2]" in finding_line(result(found), found)


def test_got_and_want_are_written_in_the_results_dtype():
    tenth = hexadecimal(float(np.float16(0.1)))
    text = message(finding(inputs=[tenth], got=tenth), dtype="float64", result_dtype="float16")
    assert "  x      0.0999755859375 (" in text
    assert "  got    0.1 (" in text


@pytest.mark.parametrize("kind", [*KINDS, "from_a_later_release"])
def test_every_kind_can_be_told_with_no_more_than_its_name(kind):
    found = Finding(kind=kind, severity="wrong", message="first\nsecond")
    assert message(found).startswith("FAIL tanh forward float32 on torch 2.13.0 (cpu, eager): wrong")
    assert "  note   first\n         second" in message(found)
    assert "None" not in message(found)
    assert finding_line(result(found), found).endswith(": first second")


def test_a_long_traceback_keeps_its_end():
    text = message(finding(kind="exception", message="\n".join(f"line {at}" for at in range(500))))
    assert "line 499" in text
    assert len(text.splitlines()) < 25


@pytest.mark.parametrize(
    ("found", "status", "word"),
    [
        (finding(standing="known"), "fail", "KNOWN"),
        (finding(standing="unreviewed"), "unreviewed", "UNREVIEWED"),
        (finding(tolerated=True), "pass", "TOLERATED"),
        (finding(), "known", "KNOWN"),
    ],
)
def test_the_first_word_is_the_standing(found, status, word):
    assert message(found, status=status).split()[0] == word


@pytest.mark.parametrize(
    ("written", "dtype", "text"),
    [
        ("0x1.99999ap-4", "float32", "0.1 (0x1.99999ap-4)"),
        ("0x1.9ap-4", "bfloat16", "0.1 (0x1.9ap-4)"),
        ("0x1.ffcp+15", "float16", "65504.0 (0x1.ffcp+15)"),
        ("0x1.999999999999ap-4", "float16", "0.1 (0x1.999999999999ap-4)"),
        ("0x1p+1000", "float32", "1.0715086071862673e+301 (0x1p+1000)"),
        ("-0x0p+0", "float32", "-0.0"),
        ("0x0p+0", "float32", "0.0"),
        ("nan", "float32", "nan"),
        (["-0x1p+0", "-0x0p+0"], "complex64", "-1.0-0.0j (-0x1p+0-0x0p+0j)"),
        ("18446744073709551615", "uint64", "18446744073709551615"),
        ("1", "bool", "true"),
        ("0xyz", "float32", "0xyz"),
    ],
)
def test_scalars(written, dtype, text):
    assert scalar(written, dtype) == text


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_decimal_gives_its_value_back(dtype):
    fmt = FORMATS[dtype]
    values = fmt.widen(fmt.every_value())[:: 61 if fmt.bits > 8 else 1]
    values = values[np.isfinite(values)]
    assert (fmt.round([float(decimal(hexadecimal(value), dtype)) for value in values]) == values).all()


def test_rounded_figures_do_not_flatter():
    assert [amount(x) for x in (0.5, 0.50001, 0.99999, 68.54, 999.9, 4096, 1e300)] == [
        *("0.5", "0.501", "0.999", "68.5", "1,000", "4,096", "inf")
    ]
    assert [percent(n, 2**32) for n in (0, 2**31, 2**32 - 1, 2**32)] == ["0%", "50%", "99.999999977%", "100%"]


@pytest.mark.parametrize(
    ("sample", "start"),
    [
        (run(result(flush())), "PASS"),
        (run(result(finding(standing="known"), status="known")), "PASS"),
        (run(result(finding())), "FAIL"),
        (run(result(finding()), unjudged("error", op="exp")), "ERROR"),
        (run(unjudged()), "NOTHING COMPARED"),
        (run(), "NOTHING COMPARED"),
        (run(result(), complete=False), "INCOMPLETE"),
    ],
)
def test_the_verdict_comes_first(sample, start):
    assert summary(sample, None).startswith(f"{start}: ")


def test_a_run_that_did_not_gate_says_so_in_its_first_line():
    sample = run(result(finding(standing="unreviewed"), status="unreviewed"), ungated=["torch is newer"])
    first, second, *_ = summary(sample, Path("my out/index.html")).splitlines()
    assert "did not gate" in first
    assert "conformance baseline 'my out/results.json' --out FILE" in first
    assert second == "  torch is newer"


def test_the_summary_shows_new_findings_first_and_of_different_ops():
    wrong = [result(finding(severity="wrong"), backend=f"library{at}") for at in range(20)]
    known = result(finding(severity="wrong", error=1e9, standing="known"), op="exp", status="known")
    text = summary(run(known, *wrong, result(finding(), op="sinh")), None)
    assert re.findall(r"^FAIL (\w+)", text, re.MULTILINE) == ["tanh", "sinh", "tanh", "tanh"]
    assert f"{len(wrong) + 1 - 4} more failing findings" in text
    assert "exp forward" not in text
    assert "exp forward float32 on torch: wrong at x = 10.0" in summary(run(known), None)


def test_the_summary_owns_up_to_what_was_not_judged():
    missing = [unjudged(op=op, reason=f"torch has no {op}") for op in ("k0", "k1")]
    sample = run(result(flush(), not_judged=12), *missing, stale=list("abcde"), baseline="mine.toml")
    text = summary(sample, Path("out/index.html"))
    assert "torch 2.13.0" in text
    assert "Subnormals are flushed to zero by torch in 1 of 1 case." in text
    assert "Not judged: 12 points and 2 unsupported cases:\n  2 x torch has no <op>" in text
    assert "`conformance baseline out/results.json --prune mine.toml`:\n  a\n  b\n  c\n  and 2 more" in text
    assert text.endswith("Report: out/index.html")


def test_every_unsupported_case_is_counted_once():
    reason = "torch has no float4_e2m1fn"
    sample = run(
        unjudged(op="astype", dtype="float4_e2m1fn", params={"dtype": "int8"}, reason=reason),
        unjudged(op="astype", dtype="int8", params={"dtype": "float4_e2m1fn"}, reason=reason),
        unjudged(op="to_bool", dtype="int8", reason=reason),
    )
    assert f"Not judged: 3 unsupported cases:\n  3 x {reason}" in summary(sample, None)


def test_the_summary_gives_a_sweeps_figures():
    text = summary(run(result(exhaustive=SWEEP, points=4 * 10**9, max_ulp=1.25)), None)
    assert "all 4,294,967,296" in text
    assert "1.2500 ULP at x = 3.0 (0x1.8p+1)" in text
    assert "99.999999975% correctly" in text
    assert re.search(r" 1 to 2 ULP +1 ", text)


def test_control_characters_do_not_reach_the_terminal():
    sample = hostile_run()
    case = sample.results[0]
    for text in [
        summary(sample, Path("\x1b/index.html")),
        finding_text(case, case.findings[0], sample.environment),
        finding_line(case, case.findings[0]),
    ]:
        assert "\\x1b[31m" in text
        assert not UNPRINTABLE.search(text)


def test_the_terminal_needs_no_template_engine():
    code = "import sys, conformance.report.terminal; sys.exit('jinja2' in sys.modules or 'rich' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_junit_has_a_test_for_each_result():
    known = result(finding(standing="known"), status="known", op="exp")
    sample = run(result(finding()), known, result(mode="compile"), unjudged(op="k0"), unjudged("error", op="k1"))
    root = ElementTree.fromstring(junit_xml(sample))
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "1", "1", "2"]
    assert [(suite.get("name"), suite.get("tests")) for suite in root] == [
        ("torch.eager", "4"),
        ("torch.compile", "1"),
    ]
    failure = root.find(".//testcase[@name='torch-eager-tanh-float32-forward']/failure")
    assert "rerun  conformance eval tanh" in failure.text


@pytest.mark.parametrize("sample", [run(result(), complete=False), run(unjudged())])
def test_junit_does_not_pass_a_run_that_proved_nothing(sample):
    assert ElementTree.fromstring(junit_xml(sample)).get("errors") == "1"


def test_users_text_stays_text_in_xml():
    root = ElementTree.fromstring(junit_xml(hostile_run()))
    assert root.find(".//img") is None
    assert "</script><img src=x" in root.find(".//failure").text


def test_accuracy_tables():
    sample = run(
        result(max_ulp=0.82),
        result(finding(severity="wrong", error=9.0, cells={}), dtype="float16"),
        result(op="log_sigmoid", max_ulp=2.0, params={"to": "a"}),
        result(flush(), op="log_sigmoid", max_ulp=3.0, params={"to": "b"}),
        result(op="exp", check="grad", exhaustive=SWEEP, max_ulp=1.25),
        command="conformance run --op tanh",
    )
    text = accuracy_markdown(sample)
    assert "`conformance run --op tanh`" in text
    assert "torch 2.13.0" in text and "Test CPU" in text
    assert "## torch, forward (sampled)\n\n| op | float16 | float32 |" in text
    assert "| log_sigmoid | - | 3 |\n| tanh | 9 **w** | 0.82 |" in text
    assert "## torch, grad (exhaustive)" in text
    assert "| exp | float32 | all 4,294,967,296 | 1.2500 ULP at x = 3.0 (0x1.8p+1) |" in text


def test_conventions_table():
    def choice(value, **changes):
        return result(**{"op": "abs", "check": "grad", "conventions": {"x = 0": value}} | changes)

    casts = [choice(made, op="astype", check="forward", dtype=d) for made, d in ["af", "ag", "bh"]]
    sample = run(choice("0"), choice("0.5", dtype="float16"), choice("1", backend="jax"), *casts)
    assert conventions_markdown(sample).splitlines() == [
        "| op | check | where | torch | jax |",
        "| --- | --- | --- | --- | --- |",
        "| abs | grad | x = 0 | 0 | 1 |",
        "| astype | forward | x = 0 | a; b in h | - |",
    ]


def test_users_text_stays_text_in_markdown():
    assert markdown("_a_b|<i>*[c](d)\n") == r"\_a_b\|\<i\>\*\[c\](d)\\n"
    assert markdown_code("a`b") == "`` a`b ``"
    for text in (accuracy_markdown(hostile_run()), conventions_markdown(hostile_run())):
        prose = text.replace(markdown_code(HOSTILE), "")
        assert markdown(HOSTILE) in prose
        assert not re.search(r"(?<!\\)<", prose)
        assert not UNPRINTABLE.search(text)


def test_the_files_of_a_run(tmp_path):
    sample = run(result(finding()))
    assert write_reports(sample, tmp_path / "new") == tmp_path / "new/index.html"
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == [
        "index.html",
        "junit.xml",
        "results.json",
    ]
    assert read_run(tmp_path / "new/results.json") == sample
    write_reports(sample, tmp_path / "again")
    assert (tmp_path / "again/index.html").read_bytes() == (tmp_path / "new/index.html").read_bytes()


def test_results_survive_a_report_that_cannot_be_written(tmp_path):
    (tmp_path / "index.html").mkdir()
    with pytest.raises(UsageError, match="cannot write"):
        write_reports(run(result()), tmp_path)
    assert read_run(tmp_path / "results.json") == run(result())


def test_a_minimal_results_file_is_enough(tmp_path):
    (tmp_path / "old.json").write_text(MINIMAL)
    sample = read_run(tmp_path / "old.json")
    assert "FAIL tanh grad float32 on torch (eager): inaccurate" in summary(sample, None)
    assert "312 of 4,096 inputs fail" in summary(sample, None)
    assert "| tanh | 1.7e7 **i** |" in accuracy_markdown(sample)


@pytest.mark.parametrize(
    "record",
    [
        *(Run, Scope, Environment, BackendInfo, Result, Finding, Mildest),
        *(ArrayWitness, Curve, Plane, Exhaustive, Compared, ErrorMap),
        *(PrecisionCost, LayerCost),
    ],
)
def test_the_manual_names_every_field_of_the_results(record):
    manual = (Path(__file__).parents[2] / "docs/reference/results.md").read_text(encoding="utf-8")
    assert [name for name in record.__struct_fields__ if f"`{name}`" not in manual] == []


def test_the_summary_shows_each_kind_of_fault_before_a_second_of_any():
    hangs = [result(finding(kind="hang", severity="wrong", error=None), op=f"op{at}") for at in range(5)]
    text = summary(run(*hangs, result(finding(severity="wrong"), op="other")), None)
    assert "FAIL other forward" in text
