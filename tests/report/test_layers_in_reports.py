"""The reports of a whole model: who failed, in which layer, and how they stay short."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from report_samples import compared_finding, compared_result, run

import conformance
from conformance.report.bug import bug_report
from conformance.report.junit import junit_xml
from conformance.report.tables import accuracy_markdown
from conformance.report.terminal import failure_texts, summary
from conformance.results import Layer

GUILTY = "encoder.layer.200.attention"
NOTE = f"{GUILTY} is the first that is wrong on its own inputs\nthe 200 modules before it are right"
LAYERS = [Layer(f"encoder.layer.{at}.attention", 0.04 if at == 200 else 1e-3, at * 1e-4) for at in range(300)]


def model(**changes):
    """Its output and 40 gradients fail in one layer, and 60 gradients pass."""

    def fault():
        return compared_finding(layer=GUILTY, layer_note=NOTE, blames="formula")

    common = {"op": "original", "dtype": "bfloat16", **changes}
    sample = run(
        compared_result(fault(), seen={"layers": LAYERS}, **common),
        *(compared_result(fault(), wrt=f"early{at}.weight", **common) for at in range(40)),
        *(compared_result(wrt=f"late{at}.weight", seen={"error": at * 1e-4}, **common) for at in range(60)),
    )
    sample.environment.backends["torch"].impl = "ported"
    return sample


def test_failures_in_one_layer_are_one_item_with_the_layer_first():
    (text,) = failure_texts(model())
    assert text.splitlines()[:4] == [
        "FAIL ported against original, bfloat16: a wrong formula",
        f"  layer  {GUILTY} is the first that is wrong on its own inputs",
        "         the 200 modules before it are right",
        "  in     the output",
    ]
    assert "in 40 more results: gradient of early0.weight; " in text


def test_another_layer_is_another_item_and_a_note_needs_no_layer():
    faults = [compared_finding(layer="a"), compared_finding(layer="b"), compared_finding(layer_note="line 7 differs")]
    texts = failure_texts(run(*(compared_result(each, wrt=f"w{at}") for at, each in enumerate(faults))))
    assert [text.splitlines()[1] for text in texts] == ["  layer  a", "  layer  b", "  layer  line 7 differs"]


def test_every_format_has_the_note():
    sample = model()
    first = sample.results[0]
    bug = bug_report(first, first.findings[0], sample.environment)
    for text in (junit_xml(sample).decode(), accuracy_markdown(sample), bug):
        assert re.search(rf"layer:? +{GUILTY} is the first.*\s*the 200 modules before", text)
    assert bug.startswith("# ported against original, bfloat16, output: a wrong formula")


def test_the_summary_of_a_model_is_short():
    text = summary(model(), None)
    assert f"Layers: 300 modules were judged on their own inputs; the largest own error is 4.0e-2, in {GUILTY}" in text
    assert re.search(r"37 more gradients, at worst +fail.*\n +60 gradients, at worst +pass +5.9e-3", text)
    assert len(text.splitlines()) < 45


def test_a_model_of_token_ids_goes_by_its_float_dtype():
    sample = model(dtype="int64", result_dtype="float16")
    assert "FAIL ported against original, float16: " in summary(sample, None)
    assert "int64" not in summary(sample, None) + accuracy_markdown(sample)


def test_a_real_failure_names_the_kernel_and_its_float_dtype():
    table = np.linspace(1, 2, 64, dtype=np.float32)

    def original(ids):
        return np.sqrt(ids.astype(np.float32) + 1) * table

    def ported(ids):
        return np.sqrt(ids.astype(np.float32) + 2) * table

    with pytest.raises(AssertionError, match=r"^FAIL ported against original, float32: "):
        conformance.assert_matches(ported, original, (np.arange(64),), vary=())


def test_the_page_marks_the_guilty_layer_among_hundreds(visit):
    page = visit(model(), width=390)
    expect(page.locator("#leading .card")).to_have_count(1)
    expect(page.locator("#leading dt").first).to_have_text("layer")
    page.get_by_role("link", name="gradient of early1.weight").click()
    expect(page.locator(".layers tbody tr")).to_have_count(300)
    page.locator(".scroll:has(.layers)").scroll_into_view_if_needed()
    expect(page.locator(".layers .blamed")).to_have_text(f"{GUILTY} ✕ blamed4.0e-22.0e-2")
    expect(page.locator(".layers .blamed")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
