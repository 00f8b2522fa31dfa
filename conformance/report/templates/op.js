// The page of one op: a grid of its cases, and the chosen case on every backend.

/** The worst case that the address names, and those of its names that had to be passed over. */
function chooseCase(ofOp, state) {
  // An address leaves out empty parameters, so one that names all the rest means none.
  const isWhole = ["dtype", "check", "backend", "mode"].every((key) => state[key]);
  const wanted = isWhole ? { params: "", ...state } : state;
  let left = ofOp;
  const missing = [];
  for (const key of ["params", "dtype", "check", "backend", "mode"]) {
    const narrower = left.filter((result) => result[key] === wanted[key]);
    if (narrower.length) left = narrower;
    else if (wanted[key]) missing.push(key === "params" ? `[${wanted[key]}]` : `the ${key} ${wanted[key]}`);
  }
  return { chosen: worstOf(left), missing };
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
  // The name of the only backend is beside the table, and would stand taller than a phone's list of cases.
  const head = ["case", ...(columns.length > 1 ? columns.map((target) => el("span", {}, target)) : ["status"])];
  return el("nav", { class: "cases", "aria-label": "Cases of this op" }, grid(head, rows, ""), note(GRID_KEYS));
}

function remarks({ result, details }) {
  const conventions = (details.conventions ?? []).map(([place, choice]) => `${place}: ${choice}`);
  return [
    result.reason && el("div", {}, result.reason),
    ...result.leftOut.map(([why, points]) => el("div", { class: "quiet" }, `${count(points)} not judged: ${why}`)),
    result.change && el("div", {}, "against eager: ", changeText(result.change)),
    conventions.length > 0 && el("div", { class: "quiet" }, conventions.join("; ")),
  ];
}

function worstError(result) {
  const figure = ulpText(result);
  return result.beyondMeasure ? [el("b", {}, result.beyondMeasure), figure && `, else ${figure}`] : figure;
}

function figuresTable(entries) {
  const cells = ({ result, details }) => [
    el("a", { href: addressOf(result) }, result.target),
    statusChip(result),
    worstError(result),
    result.resolution,
    details.points ? `${count(details.points)} ${result.swept ? "exhaustive" : "sampled"}` : "",
    result.leftOut.length > 0 && count(pointsLeftOut(result)),
  ];
  const noted = entries.filter((entry) => remarks(entry).some(Boolean));
  return [
    list(["backend", "status", "worst ULP", "resolution", "points", "not judged"], entries, cells, "figures"),
    entries.some(({ result }) => result.resolution) &&
      note("The resolution is the least relative error that would have failed, had every result been off by it."),
    noted.length > 0 && el("div", { class: "remarks" }, pairs(noted.map((entry) => [entry.result.target, remarks(entry)]))),
  ];
}

function tolerancesTable(entries) {
  const cells = ({ result, details }) => [result.target, ...details.allclose];
  return [
    el("h3", {}, "Tolerances for allclose"),
    list(["backend", "at ordinary values", "at every input tried"], entries, cells, "tolerances"),
    note(
      "These are for ", el("code", {}, "allclose(got, exact)"), ", against the exact result and not another library's. ",
      "They are at least twice the worst errors seen, on the shapes that were tried, so they are an estimate and no bound.",
    ),
  ];
}

function findingCards({ cards, bugs, id }) {
  const command = (at) => `conformance report results.json --bug ${id} --finding ${at + 1}`;
  return el("div", { class: "stack" }, cards.map((card, at) => findingCard(card, bugs?.[at], command(at))));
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
    return [title, findingCards(details)];
  });
  const ofOps = entries.filter(({ details }) => !details.compared);
  const measured = ofOps.filter(({ details }) => details.allclose);
  const terms = entries.flatMap(({ result }) => [result.status, ...result.findings.flatMap((one) => [one.standing, one.severity])]);
  return el(
    "div",
    { class: "case" },
    el("h3", {}, caseName(chosen)),
    sweeps.length > 0 && el("div", { class: "stack" }, sweeps),
    plots(chosenFirst),
    chosenFirst.filter(({ details }) => details.compared).map(comparedDetails),
    ofOps.length > 0 && [el("h3", {}, "Errors"), figuresTable(ofOps)],
    measured.length > 0 && tolerancesTable(measured),
    findings,
    await comparedLayers(ofOp, chosen),
    meanings([...terms, ...(ofOps.length ? ["ULP", "budget", "ordinary"] : [])]),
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
  const { chosen, missing } = chooseCase(ofOp, state);
  const instead = `This run has no such case of ${state.op} with ${missing.join(" or ")}. Shown instead: ${caseName(chosen)} on ${chosen.target}.`;
  return [head, missing.length > 0 && el("p", { class: "notice", role: "alert" }, instead), el("div", { class: "op-body" }, casesGrid(ofOp, chosen), await caseDetails(ofOp, chosen))];
}
