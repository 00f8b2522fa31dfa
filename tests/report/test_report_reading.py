"""The HTML report does not mislead, and can be read on a phone or without a mouse."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from report_samples import SWEEP, compared_finding, compared_result, far_out, finding, flush, result, run, unjudged

from conformance.report import html
from conformance.report.tables import accuracy_markdown
from conformance.results import ArrayWitness, Curve, Diagnosed, Line, Losses, Mildest, Plane, Scope

CURVE = Curve("x", [-10.0, 0.5, 10.0, 1e30], [0.4, 3.0, 50.0, 0.0], [4.0] * 4)
PLANE = Plane(("x.abs", "y.abs"), [-1.0, 0.0, 1.0], ["....", "....", "..09", "..90"])
# The least contrast between any visible text and what lies behind it, as WCAG defines it.
LEAST_CONTRAST = """() => {
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value <= 10.3 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => {
    const colour = parts(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const shown = [...document.querySelectorAll("body *")].filter((node) => node.checkVisibility() && hasText(node));
  return Math.min(...shown.map((node) => {
    const [{ color, opacity }, back] = [getComputedStyle(node), behind(node)];
    const [a, b] = [parts(color).map((value, at) => value * opacity + back[at] * (1 - opacity)), back].map(light);
    return Math.max(a / b, b / a);
  }));
}"""
IS_UNCOVERED = """(node) => {
  const { left, top } = node.getBoundingClientRect();
  return node.contains(document.elementFromPoint(left + 3, top + 3));
}"""


def go(page, address):
    page.evaluate("address => { location.hash = address; }", address)


def test_the_first_screen_says_what_was_left_out_and_that_nothing_ordinary_fails(visit):
    sample = run(result(far_out()), scope=Scope(contiguous_only=True), notes=["Two ops take no <b>shapes</b>."])
    page = visit(sample, width=390)
    for words in ("Nothing fails at ordinary inputs", "--range -20 20", "contiguous arrays", "no <b>shapes</b>"):
        expect(page.get_by_text(words).first).to_be_in_viewport()


def test_the_range_filter_says_whether_a_fault_matters_there(visit):
    masked = finding(inputs=[], span=None, region="non-finite, rows", cells={"non-finite, rows": (9.0, 2.0)})
    masked.array = ArrayWitness("masked", [[2, 259]], 0)
    # Each of its failing pairs has a huge member, though the span of each argument takes in zero.
    pairs = far_out(span=[["-0x1p+99", "0x1p+99"]] * 2, least_magnitude="0x1p+40")
    sample = run(
        result(finding(), flush()), result(far_out(), op="exp"), result(pairs, op="hypot"), result(masked, op="sum")
    )
    page = visit(sample, "#view=findings")
    for low, high, ops, answer in [
        ("-10", "10", ["tanh"], "1 of 4 findings can matter between -10 and 10"),
        ("-10", "2", [], "Nothing that was tried fails between -10 and 2"),
        ("50", "100", ["exp"], "1 of 4"),
        ("", "-1e20", ["hypot"], "1 of 4"),
        ("5", "4", [], "The range is empty"),
    ]:
        page.fill("[name=low]", low)
        page.fill("[name=high]", high)
        expect(page.locator("#answer")).to_contain_text(answer)
        expect(page.locator("#view tbody th")).to_have_text([re.compile(f"^{op} ") for op in ops])


def test_one_cause_is_one_row_and_has_a_bug_report(visit):
    page = visit(run(result(far_out(), op="exp"), *(result(finding(), dtype=d) for d in ("float32", "float64"))))
    expect(page.locator("#leading h3")).to_have_text([re.compile("tanh"), re.compile("exp")])
    page.get_by_role("link", name="Findings").click()
    expect(page.locator("#view tbody tr")).to_have_text([re.compile("^tanh.*1 more like it"), re.compile("^exp")])
    page.locator("#view tbody a").first.click()
    page.get_by_text("Bug report, ready to file").click()
    expect(page.locator("#op pre")).to_contain_text(re.compile("^# torch: tanh in float32.*assert.*2.13.0", re.S))


def test_a_report_without_room_for_bug_reports_gives_their_command(visit, monkeypatch):
    monkeypatch.setattr(html, "MAX_DATA_BYTES", 0)
    page = visit(run(result(finding())), "#tanh")
    expect(page.locator("#op pre")).to_contain_text("--bug torch-eager-tanh-float32-forward --finding 1")


def test_a_pass_above_marked_cells_explains_its_words(visit):
    page = visit(run(result(finding(standing="known", severity="wrong"), flush(), status="known")))
    expect(page.locator("h1")).to_contain_text("PASS")
    expect(page.get_by_text("Known means a real fault that is already listed")).to_be_in_viewport()
    expect(page.locator("#view .meanings")).to_contain_text(re.compile("known: a real fault.*wrong: off by"))
    go(page, "tanh")
    expect(page.locator("#op .meanings")).to_contain_text("tolerated: a departure")


def test_the_users_code_goes_by_its_own_name(visit):
    modes = [result(finding(reproducer="pass"), plot=CURVE, mode=mode) for mode in ("eager", "compile")]
    sample = run(*modes)
    sample.environment.backends["torch"].impl = "src/kernels.py"
    page, name = visit(sample), "kernels.py with torch"
    expect(page.locator("#view thead th")).to_have_text(["op", name, f"{name}:compile"])
    expect(page.locator("[name=backend] option").last).to_have_text(name)
    expect(page.get_by_role("link", name="Modes against eager")).to_be_visible()
    go(page, "tanh")
    expect(page.locator(".figures tbody th").first).to_have_text(name)
    expect(page.locator("figure .legend")).to_contain_text(name)
    expect(page.locator("#op .card").first).to_contain_text("Reproduce with src/kernels.py")


def test_no_figure_hides_a_false_infinity(visit):
    tolerances = {"allclose": (3e-7, 1e-7), "allclose_ordinary": (2e-7, 1e-7)}
    page = visit(run(result(far_out(), max_ulp=1.19, **tolerances)), "#view=dtypes")
    expect(page.locator("#view a.cell small")).to_have_text("NaN/inf")
    go(page, "tanh")
    expect(page.locator(".figures")).to_contain_text("NaN/inf, else 1.19")
    expect(page.locator(".tolerances td")).to_have_text(["rtol=2e-07, atol=1e-07", re.compile("^none passes")])


def test_every_point_that_was_not_judged_is_accounted_for(visit):
    page = visit(run(result(not_judged=773, not_judged_why={"no right value": 700})), "#view=unsupported")
    expect(page.locator("#view")).to_contain_text(re.compile(r"\(773\).*700: no right value.*73: no reason was"))


def test_a_link_opens_its_case_or_says_that_there_is_none(visit):
    casts = [
        result(*faults, op="astype", params=params, conventions={"overflow": "saturates"})
        for faults, params in [([finding()], {"dtype": "int8"}), ([], {"dtype": "float4_e2m1fn"}), ([], {})]
    ]
    page = visit(run(*casts), "#view=conventions")
    page.get_by_role("link", name="astype [dtype=float4_e2m1fn]").click()
    expect(page.locator(".case > h3").first).to_have_text("forward float32 [dtype=float4_e2m1fn]")
    page.get_by_label("astype forward float32 on torch").click()
    expect(page.locator(".case > h3").first).to_have_text("forward float32")
    expect(page.get_by_role("alert")).to_have_count(0)
    go(page, "op=astype&dtype=float16")
    expect(page.get_by_role("alert")).to_contain_text("no such case of astype with the dtype float16")


def test_a_sweep_opens_on_its_answer(visit):
    page = visit(run(result(exhaustive=SWEEP, points=4 * 10**9, max_ulp=1.25)), width=390)
    expect(page.locator("#swept").get_by_text("1.2500 ULP at x = 3.0")).to_be_in_viewport()
    expect(page.locator("#view .bars tbody th")).to_have_text(["0 to 0.5 ULP", "1 to 2 ULP"])


def test_a_phone_shows_everything_at_a_readable_size(visit):
    peers = [result(finding(), backend=f"library{at}", plot=CURVE, resolution=1e-7, not_judged=5) for at in range(6)]
    page = visit(run(*peers), width=390)
    page.locator("#view a.cell").last.scroll_into_view_if_needed()
    expect(page.locator("#view tbody th")).to_be_in_viewport(ratio=1)
    for address, whole in [("view=findings", "#view .scroll"), ("tanh", ".scroll:has(.figures)")]:
        go(page, address)
        assert page.locator(whole).evaluate("node => node.scrollWidth <= node.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".curve").evaluate("svg => 12 * svg.clientWidth / svg.viewBox.baseVal.width") > 11
    hollow = page.locator(".curve .mark:not(.over)").first
    assert hollow.evaluate("node => [getComputedStyle(node).fill, node.getBoundingClientRect().width > 4]") == [
        page.evaluate("getComputedStyle(document.body).backgroundColor"),
        True,
    ]


def test_a_points_value_needs_no_hover(visit):
    page = visit(run(result(plot=CURVE), compared_result(compared_finding())), "#tanh", width=390)
    readout = page.locator(".readout")
    expect(page.locator(".curve")).to_have_attribute("viewBox", re.compile("^0 0 3[56]"))
    page.locator(".curve").press("ArrowRight")
    expect(readout).to_contain_text("x ≈ 10, error ≈ 50 ULP")
    page.keyboard.press("ArrowLeft")
    expect(readout).to_contain_text("x ≈ 0.5, error ≈ 3 ULP")
    page.locator(".curve").click(position={"x": 350, "y": 290})
    expect(readout).to_contain_text("x ≈ 1e30")
    go(page, "norm")
    page.locator(".error-map").press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(readout).to_contain_text("row 3, column 300 to 399: over 10,000 times the limit")


def test_the_focus_never_hides_under_the_names(visit):
    page = visit(run(*(result(op=f"op{at:02}") for at in range(60))))
    expect(page.locator("#view")).to_contain_text("the arrow keys move")
    page.keyboard.press("Tab")
    page.locator("#view a.cell").nth(10).focus()
    page.evaluate("scrollBy(0, document.activeElement.getBoundingClientRect().top - 30)")
    page.keyboard.press("ArrowUp")
    assert page.locator(":focus").evaluate(IS_UNCOVERED)


def test_search_knows_the_usual_words_and_each_view_has_its_title(visit):
    page = visit(run(result(), result(finding(), check="grad")), "#view=findings&text=tanh+gradient")
    expect(page.locator("#matches")).to_have_text("1 of 2 results")
    expect(page).to_have_title("Findings · FAIL · conformance report")
    page.locator("#view a").first.click()
    expect(page).to_have_title("tanh grad float32 · FAIL · conformance report")


def test_a_map_of_magnitudes_has_no_empty_half_and_shows_on_a_dark_page(visit):
    page = visit(run(result(plot=PLANE)), "#tanh")
    page.emulate_media(color_scheme="dark")
    boxes = page.locator(".planes rect").evaluate_all("nodes => nodes.map((node) => node.getBoundingClientRect())")
    backing, *cells = np.array([[box["left"], box["top"], -box["right"], -box["bottom"]] for box in boxes])
    margins = np.min(cells, axis=0) - backing
    assert ((margins > 1) & (margins < 6)).all()
    expect(page.locator(".backing")).to_have_css("fill", "rgb(255, 255, 255)")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(visit, scheme):
    faults = [result(finding(severity=each), op=each) for each in ("minor", "inaccurate", "wrong")]
    page = visit(run(result(), *faults, notes=["A note."]))
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate(LEAST_CONTRAST) >= 4.5


def test_a_range_leaves_a_cell_only_the_findings_in_it(visit):
    tail = finding(severity="wrong", inputs=["0x1.4p+5"], mildest=Mildest(severity="minor", inputs=["0x1.8p+1"]))
    page = visit(run(result(finding(), far_out()), result(tail, op="gelu")), "#low=-10&high=10")
    expect(page.locator("#view a.cell")).to_have_text([re.compile("minor or worse"), re.compile("inaccurate")])
    page.fill("[name=high]", "100")
    expect(page.locator("#view a.cell")).to_have_text([re.compile("wrong")] * 2)


@pytest.mark.parametrize("other", ["dtype=float64", "severity=wrong", "text=nonfinite"])
def test_the_range_filter_owns_up_to_what_another_filter_hides(visit, other):
    page = visit(run(result(finding(), far_out()), result(dtype="float64")), f"#low=-10&high=10&{other}")
    expect(page.locator("#answer")).to_have_text(re.compile("^No finding that the other.*in that range: 1.$"))


def test_the_focus_follows_a_backends_link(visit):
    page = visit(run(result()))
    page.locator(".counts a").press("Enter")
    expect(page.get_by_role("link", name="Ops by dtype")).to_be_focused()


def test_a_large_error_that_passes_says_why(visit):
    slight = finding(kind="small_part", tolerated=True, cells={"ordinary, rows": (1.5e7, 3.0)})
    sample = run(result(slight, max_ulp=1.5e7), result(flush(), op="sum", max_ulp=4e4), result(op="exp"))
    page = visit(sample, "#view=dtypes")
    expect(page.locator("#view small")).to_have_text(["0.5", "40,000 (within budget)", "1.5e7 (tolerated)"])
    go(page, "tanh")
    expect(page.locator(".figures")).to_contain_text("1.5e7 (tolerated)")
    assert "1.5e7 (tolerated)" in accuracy_markdown(sample)


def test_a_small_phone_cuts_nothing_off(visit):
    def is_whole(selector):
        return page.locator(selector).evaluate("node => node.scrollWidth <= node.clientWidth")

    peers = [result(finding(), flush(), backend=f"library{at}") for at in range(7)]
    page = visit(run(*peers, result(op="exp"), unjudged(op="k0")), width=390, height=664)
    assert is_whole("#view") and is_whole(".scroll:has(.counts)")

    diagnosed = compared_result(op="loss")
    diagnosed.diagnosed = Diagnosed(losses=Losses("the example", [Line("a.py", 3, "y = " + "x + " * 40, 2.0)], []))
    page.goto("about:blank")
    visit(run(diagnosed), "#loss", width=390, height=664)
    assert is_whole(".scroll:has(.source)")


def test_a_small_phone_shows_a_comparisons_figures_and_cases(visit):
    sample = run(*(compared_result(wrt=name, seen={"element_resolution": 0.08}) for name in ("", "x", "weight")))
    sample.environment.backends["torch"].impl = "kernels/fused_rms_norm.py:fused_rms_norm_kernel"
    page = visit(sample, width=390, height=664)
    for words in ("Tried: the example; all of one sign", "fused_rms_norm_kernel against norm", "1.4e-2", "8.0e-2"):
        expect(page.get_by_text(words).first).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="gradient of x", exact=True).click()
    expect(page.locator(".cases .cell")).to_have_count(3)
    assert all(cell.evaluate(IS_UNCOVERED) for cell in page.locator(".cases .cell").all())
