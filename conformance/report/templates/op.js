// The page of one op: a grid of its cases, and the chosen case on every backend.

/** The worst case that the address names. A name that matches nothing is passed over. */
function chooseCase(ofOp, state) {
  let left = ofOp;
  for (const key of ["dtype", "check", "params", "backend", "mode"]) {
    const narrower = left.filter((result) => result[key] === state[key]);
    if (narrower.length) left = narrower;
  }
  return worstOf(left);
}

function casesGrid(ofOp, chosen) {
  const columns = present(targets, ofOp, "target");
  const rows = [...groupBy(ofOp, caseName)].map(([name, cases]) => {
    const cells = columns.map((target) => {
      const result = cases.find((one) => one.target === target);
      const marks = { "aria-current": result === chosen && "true" };
      return result && statusCell(result, GLYPHS[result.status] + result.severity.slice(0, 1), marks);
    });
    return row([name, ...cells], { class: cases.includes(chosen) && "chosen" });
  });
  const head = ["case", ...columns.map((target) => el("span", {}, target))];
  return el("nav", { class: "cases", "aria-label": "Cases of this op" }, grid(head, rows, ""));
}

function remarks({ result, details }) {
  const conventions = (details.conventions ?? []).map(([place, choice]) => `${place}: ${choice}`);
  return [
    result.reason && el("div", {}, result.reason),
    ...(details.notJudgedWhy ?? []).map(([why, points]) => el("div", { class: "quiet" }, `${count(points)} not judged: ${why}`)),
    result.change && el("div", {}, "against eager: ", changeText(result.change)),
    conventions.length > 0 && el("div", { class: "quiet" }, conventions.join("; ")),
  ];
}

function figuresTable(entries) {
  const cells = ({ result, details }) => [
    el("a", { href: addressOf(result) }, result.target),
    statusChip(result),
    result.resolution,
    details.points ? `${count(details.points)} ${result.swept ? "exhaustive" : "sampled"}` : "",
    details.notJudged && count(details.notJudged),
    result.maxUlp,
    ...(details.allclose ?? ["", ""]),
  ];
  const names = ["backend", "status", "resolution", "points", "not judged", "worst ULP", "rtol", "atol"];
  const noted = entries.filter((entry) => remarks(entry).some(Boolean));
  return [
    list(names, entries, cells, "figures"),
    entries.some(({ result }) => result.resolution) &&
      note("The resolution is the least relative error that would have failed, had every result been off by it."),
    entries.some(({ details }) => details.allclose) &&
      note("With that rtol and atol, ", el("code", {}, "allclose(got, exact)"), " passes wherever both are finite."),
    noted.length > 0 && pairs(noted.map((entry) => [entry.result.target, remarks(entry)])),
  ];
}

function plots(entries) {
  const ofKind = (kind) =>
    entries.filter(({ details }) => details.plot?.kind === kind).map(({ result, details }) => ({ name: result.target, plot: details.plot }));
  const [curves, planes] = [ofKind("curve"), ofKind("plane")];
  return [curves.length > 0 && curveFigure(curves), planes.length > 0 && planeFigure(planes)];
}

async function caseDetails(ofOp, chosen) {
  const peers = ofOp.filter((result) => caseName(result) === caseName(chosen));
  peers.sort((a, b) => targets.indexOf(a.target) - targets.indexOf(b.target));
  const entries = await Promise.all(peers.map(async (result) => ({ result, details: await detailsOf(result) })));
  const chosenFirst = entries.toSorted((a, b) => (b.result === chosen) - (a.result === chosen));
  const sweeps = chosenFirst.filter(({ details }) => details.sweep).map(({ result, details }) => sweepCard(result, details.sweep));
  const findings = chosenFirst.map(({ result, details }) => {
    if (!details.cards) return result === chosen && el("h3", {}, `No findings on ${result.target}`);
    const title = el("h3", {}, `Findings on ${result.target} (${details.cards.length})`);
    return [title, el("div", { class: "stack" }, details.cards.map(findingCard))];
  });
  const ofOps = entries.filter(({ details }) => !details.compared);
  return el(
    "div",
    { class: "case" },
    el("h3", {}, caseName(chosen)),
    plots(chosenFirst),
    chosenFirst.filter(({ details }) => details.compared).map(comparedDetails),
    ofOps.length > 0 && [el("h3", {}, "Errors and tolerances"), figuresTable(ofOps)],
    sweeps.length > 0 && [el("h3", {}, "Every input"), el("div", { class: "stack" }, sweeps)],
    findings,
  );
}

async function opPage(state, back) {
  const ofOp = results.filter((result) => result.op === state.op);
  const at = index.ops.indexOf(state.op);
  const neighbour = (op, label) =>
    at >= 0 && op !== undefined && el("a", { href: address({ ...state, op, params: "" }) }, `${label}: ${op}`);
  const head = el(
    "div",
    { class: "op-head" },
    el("h2", { tabindex: -1 }, state.op),
    el("a", { href: back }, "← All ops"),
    neighbour(index.ops[at - 1], "previous"),
    neighbour(index.ops[at + 1], "next"),
  );
  if (!ofOp.length) return [head, note("This run has no op of that name.")];
  const chosen = chooseCase(ofOp, state);
  return [head, el("div", { class: "op-body" }, casesGrid(ofOp, chosen), await caseDetails(ofOp, chosen))];
}
