"""The HTML report, in a real browser."""

import re

import numpy as np
from playwright.sync_api import expect
from report_samples import (
    HOSTILE,
    MINIMAL,
    SWEEP,
    compared_finding,
    compared_result,
    finding,
    flush,
    hostile_comparison,
    hostile_run,
    result,
    run,
    unjudged,
)

from conformance.report import html
from conformance.report.diff import compare
from conformance.report.diff_text import render
from conformance.report.text import printable
from conformance.results import Blame, Curve, Diagnosed, Diagnosis, Layer, Line, Losses, Plane, read_run

CURVE = Curve("x", [-10.0, 0.0, 5e-324, 0.5, 10.0, 1e308], [0.4, 0.0, 0.0, 4.0, 4.001, 1e300], [4.0] * 6)
REPRODUCER = "import torch\nprint(torch.tanh(torch.tensor(10.0)))"
SAMPLE = run(
    result(finding(reproducer=REPRODUCER), plot=CURVE, allclose=(1.3e-6, 2e-9), allclose_ordinary=(1e-6, 1e-9)),
    result(dtype="float64"),
    result(check="grad", conventions={"x = 0": "one half"}),
    result(finding(kind="nonfinite", severity="wrong"), mode="compile", dtype="float64", digest="b"),
    result(flush(), backend="jax", plot=Curve("x", [0.5, 10.0], [0.5, 0.5], [4.0, 4.0])),
    result(op="pow", plot=Plane(("x", "y"), [-1.0, 0.0, 1.0], ["0009", "....", "0000", "1100"])),
    result(op="sum", backend="jax", plot=Curve("length", [4.0, 4096.0], [0.5, 9.0], [6.0, 68.0])),
    result(op="exp", exhaustive=SWEEP, points=4 * 10**9),
    unjudged(op="k0", backend="jax"),
)


def test_the_first_screen_has_the_verdict_and_leads_to_the_worst_finding(visit):
    page = visit(SAMPLE)
    for words in ("FAIL", "2.13.0", "Test CPU", "flushed"):
        expect(page.get_by_text(words).first).to_be_in_viewport()
    page.locator("#leading a").first.click()
    expect(page.locator("#op .card h3")).to_contain_text("tanh forward float64 on torch 2.13.0 (cpu, compile)")
    page.evaluate("history.back()")
    expect(page.locator("#summary")).to_be_visible()


def test_filters_narrow_the_matrix_and_stay_in_the_address(visit):
    page = visit(SAMPLE)
    ops = page.locator("#view tbody th")
    expect(ops).to_have_text(["exp", "k0", "pow", "sum", "tanh"])
    for name, value, left in [
        ("dtype", "float64", 2),
        ("check", "grad", 1),
        ("mode", "compile", 1),
        ("severity", "inaccurate", 1),
        ("severity", "tolerated", 1),
        ("status", "fail", 2),
    ]:
        page.select_option(f"[name={name}]", value)
        expect(page.locator("#matches")).to_have_text(f"{left} of 9 results")
        expect(ops).to_have_text(["tanh"])
        page.select_option(f"[name={name}]", "")
    page.fill("[name=text]", "JAX kernel")
    expect(ops).to_have_text(["k0"])
    page.reload()
    expect(ops).to_have_text(["k0"])
    expect(page.locator("[name=text]")).to_have_value("JAX kernel")
    page.get_by_role("button", name="Clear").click()
    expect(ops).to_have_count(5)


def test_an_op_has_its_plot_tolerances_and_reproducer(visit):
    page = visit(SAMPLE, "#op=tanh&dtype=float32&check=forward")
    # An error at the budget is within it, and one just above is not.
    expect(page.locator(".curve")).to_have_attribute(
        "aria-label",
        "Error against x: jax is over budget in 0 of 2 bands; torch is over budget in 2 of 6 bands",
    )
    expect(page.locator(".curve .budget")).to_have_count(1)
    page.get_by_role("checkbox", name="jax").uncheck()
    expect(page.locator(".curve .mark")).to_have_count(6)
    page.locator("figure select").select_option("1e-3 to 1e3")
    expect(page.locator(".curve .mark")).to_have_count(4)
    expect(page.locator(".tolerances tbody tr").first).to_contain_text("rtol=1.3e-06, atol=2e-09")
    expect(page.locator("#op .card").first).to_contain_text("8.244615e-09 (0x1.1b4866p-27)")
    page.get_by_text("Reproduce with the library alone").click()
    page.get_by_title("Copy the code").click()
    expect(page.get_by_title("Copy the code")).to_have_text("Copied")
    expect(page.get_by_title("Copy the code")).to_have_text("Copy")
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").press("ControlOrMeta+v")
    expect(page.locator("textarea")).to_have_value(REPRODUCER)


def test_a_pass_has_its_resolution_and_accounts_for_what_it_left_out(visit):
    page = visit(run(result(resolution=0.0039, not_judged=7, not_judged_why={"refused: too long": 7})))
    expect(page.locator("#view a.cell").first).to_have_attribute("title", re.compile("pass, resolution 0.0039"))
    page.locator("#view a.cell").first.click()
    expect(page.locator(".figures tbody tr").first).to_contain_text("0.0039")
    expect(page.locator("#op")).to_contain_text("7 not judged: refused: too long")


def test_a_known_finding_has_its_reason_and_url(visit):
    known = finding(standing="known", reason="fast path", url="https://example.com/bugs/1")
    card = visit(run(result(known, status="known")), "#tanh").locator("#op .card")
    expect(card).to_contain_text("fast path")
    expect(card).to_contain_text("https://example.com/bugs/1")


def test_links_go_straight_to_an_op(visit):
    page = visit(SAMPLE, "#pow")
    expect(page.locator(".planes svg")).to_have_attribute(
        "aria-label", "torch is over budget in 3 of 12 cells of x and y"
    )
    page.evaluate("location.hash = 'op=sum'")
    expect(page.locator(".curve title").last).to_contain_text("length = 4,096, error ≈ 8.9 ULP")
    page.evaluate("location.hash = 'op=nothing%'")
    expect(page.locator("#op")).to_contain_text("no op of that name")


def test_the_keyboard_is_enough(visit):
    page = visit(SAMPLE)
    page.keyboard.press("/")
    page.keyboard.type("tanh")
    expect(page.locator("#view tbody th")).to_have_text(["tanh"])
    page.get_by_role("button", name="Clear").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    cell = "tanh forward float64 on torch:compile: fail, wrong"
    expect(page.locator(":focus")).to_have_attribute("aria-label", cell)
    expect(page.locator(":focus")).to_contain_text("✕ wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#op h2")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#view :focus")).to_have_attribute("aria-label", cell)


def test_the_other_views(visit):
    page = visit(SAMPLE)
    for tab, words in [
        ("Findings", "wrong (false or missing NaN or infinity) at x = 10.0"),
        ("Sweeps", "3,999,999,999"),
        ("Modes against eager", "new: wrong (false or missing NaN or infinity)"),
        ("Conventions", "one half"),
        ("Not judged", "no such kernel"),
        ("Ops by dtype", "torch, grad"),
    ]:
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator("#view")).to_contain_text(words)
    page.locator("#view").get_by_label("tanh forward float32 on torch: fail").click()
    expect(page.locator("#op .card").first).to_contain_text("312 of 4,096 inputs fail")


def test_long_lists_grow_on_demand(visit):
    page = visit(run(*(result(finding(), op=f"op{at}") for at in range(250))), "#view=findings")
    expect(page.locator("#view tbody tr")).to_have_count(200)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#view tbody tr")).to_have_count(250)


def test_users_text_stays_text(visit):
    page = visit(hostile_run())
    for tab in page.locator("#tabs a").all():
        tab.click()
        expect(tab).to_have_attribute("aria-current", "page")
        expect(page.locator("#view")).to_contain_text(printable(HOSTILE))
        assert page.locator("img").count() == 0
    page.locator("#leading a").click()
    expect(page.locator("#op h2")).to_have_text(printable(HOSTILE))
    expect(page.locator("#op pre").first).to_have_text(printable(HOSTILE))
    assert page.locator("img").count() == 0


def test_a_minimal_results_file_is_enough(visit, tmp_path):
    (tmp_path / "results.json").write_text(MINIMAL)
    page = visit(read_run(tmp_path / "results.json"), "#tanh")
    expect(page.locator("#op .card")).to_contain_text("10.0 (0x1.4p+3)")


def test_an_empty_run_is_not_a_pass(visit):
    expect(visit(run()).locator("h1")).to_contain_text("NOTHING COMPARED")


def test_a_diff_as_a_page(visit):
    page = visit(render(compare(run(result()), run(result(finding()), version="2.14.0")), "html"))
    expect(page.locator("h1")).to_contain_text("WORSE")
    expect(page.locator("#worse")).to_contain_text("tanh forward float32 on torch")


def test_curves_are_thinned_to_fit_and_keep_their_faults(visit, monkeypatch):
    errors = np.random.default_rng(0).uniform(0, 3, 5000)
    errors[1234] = 50
    sample = run(result(plot=Curve("x", np.geomspace(1e-30, 1e30, 5000).tolist(), errors.tolist(), [4.0] * 5000)))
    monkeypatch.setattr(html, "MAX_DATA_BYTES", 0)
    page = visit(sample, "#tanh")
    expect(page.locator(".curve .mark")).to_have_count(16)
    expect(page.locator(".curve .over")).to_have_count(1)


def test_a_comparison_leads_from_its_figures_to_a_map_and_a_histogram(visit):
    page = visit(
        run(compared_result(seen={"fallbacks": ["aten.lgamma"]}), compared_result(compared_finding(), wrt="x"))
    )
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".comparison tbody tr").first).to_have_text(
        re.compile(r"pass\s*2.1e-3\s*3.4e-3\s*1.7e-3\s*1.4e-2")
    )
    expect(page.locator(".notes")).to_contain_text("Fallback (output): for aten.lgamma")
    page.get_by_role("link", name="gradient of x", exact=True).click()
    expect(page.get_by_role("img")).to_have_accessible_name(re.compile("lie within row 2 to 3, column 300 to 399$"))
    expect(page.locator(".error-map title").last).to_have_text("row 3, column 300 to 399: over 10,000 times the limit")
    expect(page.locator(".levels .limit + tr")).to_have_text(re.compile("1 to 3150"))
    expect(page.locator(".pictures .legend")).to_have_text("not judged")
    expect(page.locator("#op .card li").last).to_have_text("x times 524288")
    assert not re.search("rtol|worst ULP| or x times", page.locator("#op").inner_text())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_diagnosis_shows_its_source_and_layers_as_text_and_fits_a_phone(visit):
    found = compared_finding()
    found.blame, found.diagnosis = [Blame(HOSTILE, 3, "sub", 1.0, HOSTILE, HOSTILE, "rounds")], Diagnosis("formula")
    lines = [Line(HOSTILE, 2, "def f(x):", None), Line(HOSTILE, 3, HOSTILE + " " * 150 + "x", 18.7)]
    diagnosed = compared_result(found)
    diagnosed.diagnosed = Diagnosed(losses=Losses("the example", lines, [Layer(HOSTILE, 0.016, 0.0)]))
    page = visit(run(diagnosed))
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator(".comparison a").first.click()
    expect(page.locator(".source .blamed")).to_contain_text(f"318.7{printable(HOSTILE)}")
    expect(page.locator(".layers tbody tr")).to_have_text([f"{printable(HOSTILE)}1.6e-20"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_users_text_stays_text_in_a_comparison(visit):
    page = visit(hostile_comparison())
    expect(page.locator(".comparison")).to_contain_text(printable(HOSTILE))
    page.locator(".comparison a").first.click()
    expect(page.locator(".pictures figcaption")).to_contain_text(printable(HOSTILE))
    expect(page.locator(".layers .blamed")).to_contain_text(printable(HOSTILE))
    assert page.locator("img").count() == 0


def test_each_test_of_a_suite_has_its_own_page_and_kernel(visit):
    tests = {"a.py::test[right]": [], f"a.py::test[{HOSTILE}]": [compared_finding()]}
    page = visit(
        run(*(compared_result(*found, seen={"test": name, "kernel": "fast"}) for name, found in tests.items()))
    )
    expect(page.locator("#view tbody th")).to_have_text(sorted(map(printable, tests)))
    page.get_by_role("link", name="fast against norm").click()
    expect(page.locator("#op h2")).to_have_text(printable(f"a.py::test[{HOSTILE}]"))
    expect(page.locator(".cases .cell")).to_have_count(1)
