// The views of the whole run. Each gets the results that pass the filters.

const CHANGES = { worse: "worse", better: "better", drifted: "drifts", appeared: "judged", bits: "other bits" };

function opRows(some, state, key, columns, cellOf) {
  const { backend, mode, dtype, check } = state;
  return [...groupBy(some, (result) => result.op)].map(([op, ofOp]) => {
    const cells = groupBy(ofOp, (result) => result[key]);
    const link = el("a", { href: address({ op, dtype, check, backend, mode }) }, op);
    return row([link, ...columns.map((name) => cells.has(name) && cellOf(cells.get(name)))], {}, ["op", ...columns]);
  });
}

function present(order, some, key) {
  const seen = new Set(distinct(some, key));
  return order.filter((name) => seen.has(name));
}

function matrixView(some, state) {
  const columns = present(targets, some, "target");
  function cellOf(cases) {
    const worst = worstOf(cases);
    const judged = cases.filter((result) => result.status !== "unsupported");
    const alike = cases.filter((result) => result.rank === worst.rank);
    const share = worst.status === "pass" ? judged.length : `${alike.length}/${judged.length}`;
    const word = worst.status === "unsupported" ? "" : severityText(worst) || worst.status;
    return statusCell(worst, [`${GLYPHS[worst.status]} ${word}`, judged.length > 0 && el("small", {}, share)]);
  }
  return [
    statusLegend(some, "A cell shows its worst case, and how many of the judged cases are like it."),
    grid(["op", ...columns], opRows(some, state, "target", columns, cellOf), "matrix"),
  ];
}

function ulpValue(text) {
  return text === "inf" ? Infinity : Number(text.replaceAll(",", ""));
}

function dtypeCell(cases) {
  const worst = worstOf(cases);
  const [measured] = cases.filter((result) => result.maxUlp).sort((a, b) => ulpValue(b.maxUlp) - ulpValue(a.maxUlp));
  const largest = cases.map((result) => result.beyondMeasure).find(Boolean) ?? (measured && ulpText(measured));
  return statusCell(worst, [`${GLYPHS[worst.status]} ${worst.severity.slice(0, 1)}${worst.orWorse ? "+" : ""}`, largest && el("small", {}, largest)]);
}

/** Only the first table is built at once: a full run has dozens. */
function dtypesView(some, state) {
  const byTarget = groupBy(some, (result) => result.target);
  const sections = present(targets, some, "target").flatMap((target) =>
    [...groupBy(byTarget.get(target), (result) => result.check)].map(([check, cases]) => ({ target, check, cases })),
  );
  const parts = sections.map(({ target, check, cases }, at) => {
    const section = el("details", { class: "section", toggle: build }, el("summary", {}, el("h2", {}, `${target}, ${check}`)));
    function build() {
      if (!section.open || section.children.length > 1) return;
      const judged = cases.filter((result) => result.status !== "unsupported");
      const columns = present(index.dtypes, judged.length ? judged : cases, "dtype");
      const { backend, mode } = cases[0];
      const rows = opRows(cases, { ...state, backend, mode, check }, "dtype", columns, dtypeCell);
      section.append(grid(["op", ...columns], rows, "dtypes"));
    }
    section.open = at === 0 || some.length < 500;
    build();
    return section;
  });
  return [statusLegend(some, `A figure is the worst error in ULP: ${index.meanings.ULP}. A word stands for a fault that has no such size. The letters w, i and m are the severities. A large error can be within budget where terms cancel, or where the op is ill-conditioned.`), parts];
}

function findingLine({ result, finding }) {
  return el("li", {}, resultLink(result), ": ", finding.gist);
}

function findingsView(some, state) {
  const found = findingsOf(some, state);
  if (!found.length) return note("These results have no findings.");
  const causes = [...groupBy(found, ({ finding }) => finding.cause).values()];
  const wordOf = ({ standing }) => (standing === "new" ? "fail" : standing);
  const cells = ([{ result, finding }, ...others]) => [
    resultLink(result),
    statusChip({ status: statusOf(finding), severity: isFault(finding) ? finding.severity : "" }, wordOf(finding)),
    [finding.gist, others.length > 0 && folded(`${count(others.length)} more like it`, el("ul", {}, others.map(findingLine)))],
  ];
  return [
    note(`Faults at ordinary inputs come first: ${index.meanings.ordinary}.`),
    meanings(found.flatMap(({ finding }) => [wordOf(finding), finding.severity])),
    list(["case", "standing", "finding"], causes, cells),
  ];
}

/** Answers "does it matter between these two numbers?" What the other filters hide is counted too. */
function rangeAnswer(state) {
  const range = rangeOf(state);
  if (!range) return "";
  if (range[0] > range[1]) return "The range is empty, as its first end is above its second.";
  const shownBy = (filters) => findingsOf(matching(filters), filters).map(({ finding }) => finding);
  const [inside, everyInside] = [state, { low: state.low, high: state.high }].map(shownBy);
  const asked = shownBy({ ...state, low: "", high: "" }).filter((finding) => isAskedAbout(finding, state));
  const where = `between ${state.low || "-inf"} and ${state.high || "inf"}`;
  if (!inside.length && !everyInside.length) return `Nothing that was tried fails ${where}. Findings outside that range: ${count(asked.length)}.`;
  const remarks = [
    ["Hidden by the other filters, and in that range", everyInside.length - inside.filter(isFault).length],
    ["Kept because they have no single failing input, as for a whole array", inside.filter((finding) => !finding.isLocated).length],
    ["Named after their worst input, which is outside that range", inside.filter((finding) => finding.mayBe).length],
  ].filter(([, number]) => number > 0);
  const share = inside.length ? `${count(inside.length)} of ${count(asked.length)} findings` : "No finding that the other filters leave";
  const total = `${share} can matter ${where}.`;
  return [total, ...remarks.map(([words, number]) => `${words}: ${count(number)}.`)].join(" ");
}

function changeText([category, reasons]) {
  return [el("b", {}, CHANGES[category]), reasons.map((reason) => el("div", {}, reason))];
}

function modesView(some) {
  const order = Object.keys(CHANGES);
  const changed = some.filter((result) => result.change);
  changed.sort((a, b) => order.indexOf(a.change[0]) - order.indexOf(b.change[0]) || b.rank - a.rank);
  const totals = [...groupBy(some.filter(hasEagerTwin), (result) => result.target)];
  if (!totals.length) return note("None of these results is of a mode other than eager.");
  const tally = ([target, cases]) => [
    target,
    count(cases.filter((result) => !result.change).length),
    ...order.map((name) => count(cases.filter((result) => result.change?.[0] === name).length)),
  ];
  const cells = (result) => [resultLink(result), statusChip(result), changeText(result.change)];
  return [
    list(["against eager", "the same", ...Object.values(CHANGES)], totals, tally, ""),
    changed.length > 0 && [el("h2", {}, "Where a mode differs"), list(["case", "status", "against eager"], changed, cells)],
  ];
}

function hasEagerTwin(result) {
  return result.mode !== "eager" && index.targets.some(([backend, mode]) => backend === result.backend && mode === "eager");
}

function conventionsView(some) {
  const [ops, chosen] = [new Set(distinct(some, "op")), new Set(distinct(some, "target"))];
  const checks = new Set(distinct(some, "check"));
  const { targets: names, rows } = index.conventions;
  const opOf = (name) => (ops.has(name) ? name : name.split(" [")[0]);
  const kept = (cells) => cells.filter((_, at) => chosen.has(names[at]));
  const shown = rows.filter(([name, check]) => ops.has(opOf(name)) && checks.has(check));
  const cells = ([name, check, place, ...choices]) => [
    el("a", { href: address({ op: opOf(name), check, params: name.slice(opOf(name).length + 2, -1) }) }, name), check, place, ...kept(choices),
  ];
  return [
    note("Where several answers are right, a backend's choice is recorded and not judged."),
    list(["op", "check", "where", ...kept(names)], shown, cells, ""),
  ];
}

function isRefused(result) {
  return result.status === "unsupported" || result.status === "error";
}

function casesText(cases) {
  const dtypes = distinct(cases, "dtype");
  return `${distinct(cases, "check").join(", ")}: ${dtypes.length > 4 ? `${dtypes.length} dtypes` : dtypes.join(", ")}`;
}

function opLink(result) {
  return el("a", { href: addressOf(result) }, `${result.op} on ${result.target}`);
}

function refusedList(refused) {
  const general = ({ reason, dtype }) => reason.replaceAll(dtype, "<dtype>");
  const groups = groupBy(refused, (result) => JSON.stringify([result.op, result.target, result.status, general(result)]));
  return list(["op", "checks and dtypes", "reason"], [...groups.values()], (cases) => {
    const [first] = cases;
    const reason = distinct(cases, "dtype").length > 1 ? general(first) : first.reason;
    return [opLink(first), casesText(cases), [first.status === "error" && statusChip(first), " ", reason]];
  });
}

function leftOutList(some) {
  const entries = some.flatMap((result) => result.leftOut.map(([why, points]) => ({ result, why, points })));
  const groups = [...groupBy(entries, ({ result, why }) => JSON.stringify([result.op, result.target, why])).values()];
  const rows = groups.map((group) => [sum(group.map(({ points }) => points)), group]).sort(([a], [b]) => b - a);
  return list(["op", "checks and dtypes", "points, and why"], rows, ([points, group]) => [
    opLink(group[0].result),
    casesText(group.map(({ result }) => result)),
    `${count(points)}: ${group[0].why}`,
  ]);
}

function unsupportedView(some) {
  const [refused, points] = [some.filter(isRefused), sum(some.map(pointsLeftOut))];
  if (!refused.length && !points) return note("Every point of these results was judged.");
  return [
    points > 0 && [el("h2", {}, `Points that were left out (${count(points)})`), leftOutList(some)],
    refused.length > 0 && [el("h2", {}, `Cases that were not judged at all (${count(refused.length)})`), refusedList(refused)],
  ];
}

async function sweepsView(some) {
  const swept = some.filter((result) => result.swept);
  if (!swept.length) return note("None of these results is of a sweep.");
  const cards = swept.map(async (result) => sweepCard(result, (await detailsOf(result)).sweep));
  return el("div", { class: "cards" }, await Promise.all(cards));
}

const VIEWS = new Map(
  [
    ["matrix", "Ops by backend", matrixView, true],
    ["dtypes", "Ops by dtype", dtypesView, true],
    ["findings", "Findings", findingsView, results.some((result) => result.findings.length)],
    ["sweeps", "Sweeps", sweepsView, results.some((result) => result.swept)],
    ["modes", "Modes against eager", modesView, results.some(hasEagerTwin)],
    ["conventions", "Conventions", conventionsView, index.conventions.rows.length],
    ["unsupported", "Not judged", unsupportedView, results.some((result) => isRefused(result) || result.leftOut.length)],
  ]
    .filter(([, , , wanted]) => wanted)
    .map(([name, title, build]) => [name, { title, build }]),
);
const FIRST_VIEW = VIEWS.has("sweeps") && results.every((result) => result.swept || isRefused(result)) ? "sweeps" : "matrix";
