// The views of the whole run. Each gets the results that pass the filters.

const CHANGES = { worse: "worse", better: "better", drifted: "drifts", appeared: "judged", bits: "other bits" };

function opRows(some, state, key, columns, cellOf) {
  const { backend, mode, dtype, check } = state;
  return [...groupBy(some, (result) => result.op)].map(([op, ofOp]) => {
    const cells = groupBy(ofOp, (result) => result[key]);
    const link = el("a", { href: address({ op, dtype, check, backend, mode }) }, op);
    return row([link, ...columns.map((name) => cells.has(name) && cellOf(cells.get(name)))]);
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
    const word = worst.status === "unsupported" ? "" : worst.severity || worst.status;
    return statusCell(worst, [`${GLYPHS[worst.status]} ${word}`, judged.length > 0 && el("small", {}, share)]);
  }
  return [
    statusLegend("A cell shows its worst case, and how many of the judged cases are like it."),
    grid(["op", ...columns], opRows(some, state, "target", columns, cellOf), "matrix"),
  ];
}

function ulpValue(text) {
  return text === "inf" ? Infinity : Number(text.replaceAll(",", ""));
}

function dtypeCell(cases) {
  const worst = worstOf(cases);
  const errors = cases.map((result) => result.maxUlp).filter(Boolean);
  const largest = errors.sort((a, b) => ulpValue(b) - ulpValue(a))[0];
  return statusCell(worst, [`${GLYPHS[worst.status]} ${worst.severity.slice(0, 1)}`, largest && el("small", {}, largest)]);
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
  return [statusLegend("Figures are the worst finite error in ULP; w, i and m are the severities."), parts];
}

function findingsView(some, state) {
  const found = some
    .flatMap((result) => result.findings.map((finding) => ({ result, finding })))
    .filter(({ finding }) => !state.severity || hasSeverity(finding, state.severity))
    .filter(({ result, finding }) => !state.text || hasWords(searchText(result, [finding]), state.text))
    .sort((a, b) => a.finding.place - b.finding.place);
  if (!found.length) return note("These results have no findings.");
  return list(["case, the worst first", "standing", "finding"], found, ({ result, finding }) => {
    const status = { new: "fail", tolerated: "pass" }[finding.standing] ?? finding.standing;
    const chip = statusChip({ status, severity: isFault(finding) ? finding.severity : "" }, finding.standing);
    return [resultLink(result), chip, finding.gist];
  });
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
  return result.mode !== "eager" && targets.includes(result.backend);
}

function conventionsView(some) {
  const [ops, chosen] = [new Set(distinct(some, "op")), new Set(distinct(some, "target"))];
  const checks = new Set(distinct(some, "check"));
  const { targets: names, rows } = index.conventions;
  const opOf = (name) => (ops.has(name) ? name : name.split(" [")[0]);
  const kept = (cells) => cells.filter((_, at) => chosen.has(names[at]));
  const shown = rows.filter(([name, check]) => ops.has(opOf(name)) && checks.has(check));
  const cells = ([name, check, place, ...choices]) => [
    el("a", { href: address({ op: opOf(name), check }) }, name), check, place, ...kept(choices),
  ];
  return [
    note("Where several answers are right, a backend's choice is recorded and not judged."),
    list(["op", "check", "where", ...kept(names)], shown, cells, ""),
  ];
}

function unsupportedView(some) {
  const refused = some.filter((result) => result.status === "unsupported" || result.status === "error");
  if (!refused.length) return note("All of these results were judged.");
  const general = ({ reason, dtype }) => reason.replaceAll(dtype, "<dtype>");
  const groups = groupBy(refused, (result) => JSON.stringify([result.op, result.target, result.status, general(result)]));
  return list(["op", "checks and dtypes", "reason"], [...groups.values()], (cases) => {
    const [first] = cases;
    const dtypes = distinct(cases, "dtype");
    return [
      el("a", { href: addressOf(first) }, `${first.op} on ${first.target}`),
      `${distinct(cases, "check").join(", ")}: ${dtypes.length > 4 ? `${dtypes.length} dtypes` : dtypes.join(", ")}`,
      [first.status === "error" && statusChip(first), " ", dtypes.length > 1 ? general(first) : first.reason],
    ];
  });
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
    ["unsupported", "Not judged", unsupportedView, results.some((result) => ["unsupported", "error"].includes(result.status))],
  ]
    .filter(([, , , wanted]) => wanted)
    .map(([name, title, build]) => [name, { title, build }]),
);
