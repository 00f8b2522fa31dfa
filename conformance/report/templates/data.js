// Unpacks the embedded results, and chooses among them.

const STATUSES = ["unsupported", "pass", "known", "unreviewed", "fail", "error"];
const SEVERITIES = ["minor", "inaccurate", "wrong"];
const EXACT_FILTERS = ["backend", "mode", "dtype", "check", "status"];
const FILTERS = ["text", "severity", "low", "high", ...EXACT_FILTERS];

// What a reader may call each check.
const CHECK_WORDS = {
  forward: "values",
  grad: "gradients backward derivatives",
  jvp: "gradients forward-mode derivatives tangents",
  grad2: "second derivatives gradients hessian",
  jvp2: "second derivatives gradients forward-mode hessian",
};

async function unpack(id) {
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function readFinding([standing, severity, kind, gist, leastMagnitude, spans, isLocated, milder, place, cause]) {
  return { standing, severity, kind, gist, leastMagnitude, spans, isLocated, milder, place, cause };
}

function readResult(entry, op, chunk, at) {
  const [backend, mode, target, dtype, check, params, status, reason, ...figures] = entry;
  const [maxUlp, beyondMeasure, listed, change, swept, resolution, leftOut, hasLayers, isWorstTolerated, name] = figures;
  return {
    op, backend, mode, target, dtype, check, params, reason, chunk, at,
    maxUlp, beyondMeasure, change, swept, resolution, leftOut, hasLayers, isWorstTolerated, name,
    ...verdictOf(status, listed.map(readFinding)),
  };
}

function verdictOf(status, findings) {
  const faults = findings.filter(isFault);
  const level = Math.max(-1, ...faults.map((finding) => SEVERITIES.indexOf(finding.severity)));
  const orWorse = faults.some((finding) => SEVERITIES.indexOf(finding.mayBe) > level);
  return { status, findings, orWorse, severity: SEVERITIES[level] ?? "", rank: STATUSES.indexOf(status) * (SEVERITIES.length + 1) + level + 1 };
}

function statusOf({ standing }) {
  return { new: "fail", tolerated: "pass" }[standing] ?? standing;
}

function isFault(finding) {
  return finding.standing !== "tolerated";
}

const index = await unpack("index");
const results = index.results.flatMap((entries, chunk) =>
  entries.map((entry, at) => readResult(entry, index.ops[chunk], chunk, at)),
);
const targets = index.targets.map(([, , name]) => name);
const unpacked = new Map();

async function detailsOf(result) {
  if (!unpacked.has(result.chunk)) unpacked.set(result.chunk, unpack(`details-${result.chunk}`));
  return (await unpacked.get(result.chunk))[result.at];
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function distinct(items, key) {
  return [...new Set(items.map((item) => item[key]))];
}

/** Among equals, the one with the gravest finding, then float32, which most readers came for. */
function worstOf(some) {
  const order = (result) => [result.rank, -(result.findings.find(isFault)?.place ?? 0), +(result.dtype === "float32")];
  return some.reduce((worst, result) => {
    const [mine, theirs] = [order(result), order(worst)];
    return mine.map((value, at) => value - theirs[at]).find(Boolean) > 0 ? result : worst;
  });
}

function caseName(result) {
  return result.name || `${result.check} ${result.dtype}${result.params && ` [${result.params}]`}`;
}

function hasSeverity(finding, severity) {
  return severity === "tolerated" ? !isFault(finding) : isFault(finding) && [finding.severity, finding.mayBe].includes(severity);
}

function searchText(result, findings = result.findings) {
  const words = findings.flatMap((finding) => [finding.kind, finding.gist]);
  const names = [result.op, result.target, caseName(result), CHECK_WORDS[result.check]];
  return [...names, result.reason, ...words].join("\n").toLowerCase();
}

function hasWords(text, query) {
  return query.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

/** The ends of the range filter, or null if it has neither. */
function rangeOf({ low, high }) {
  const ends = [parseFloat(low), parseFloat(high)];
  return ends.every(Number.isNaN) ? null : ends.map((end, at) => (Number.isNaN(end) ? [-Infinity, Infinity][at] : end));
}

/** False only if no failing input has all its arguments in the range. A range holds no NaN and no infinity. */
function mayFailIn({ leastMagnitude, spans }, [low, high]) {
  const overlaps = spans.every(([least, greatest]) => least <= high && greatest >= low);
  return low <= high && overlaps && leastMagnitude !== null && leastMagnitude <= Math.max(-low, high);
}

/** A range asks about faults, unless the filter of severity says otherwise. */
function isAskedAbout(finding, state) {
  return state.severity ? hasSeverity(finding, state.severity) : !rangeOf(state) || isFault(finding);
}

/** The finding as far as it is known in the range, which may not hold its worst input. */
function within(finding, [low, high]) {
  const [severity, worstInputs] = finding.milder || [];
  if (!severity || worstInputs.every((value) => low <= value && value <= high)) return finding;
  return { ...finding, severity, mayBe: finding.severity };
}

/** Those of a result's findings that pass the filters of severity and range. */
function wantedFindings(result, state) {
  const range = rangeOf(state);
  const findings = range ? result.findings.filter((one) => mayFailIn(one, range)).map((one) => within(one, range)) : result.findings;
  return findings.filter((finding) => isAskedAbout(finding, state));
}

/** The result with only those findings, and the verdict that they give. Its worst error is of all inputs, so it goes. */
function narrowed(result, state) {
  const findings = wantedFindings(result, state);
  if (!findings.length || !rangeOf(state)) return findings.length ? result : null;
  const status = STATUSES.findLast((name) => findings.some((finding) => statusOf(finding) === name));
  return { ...result, ...verdictOf(status, findings), maxUlp: false, beyondMeasure: false, words: undefined };
}

function matching(state) {
  const exact = EXACT_FILTERS.filter((key) => state[key]);
  const some = state.severity || rangeOf(state) ? results.map((result) => narrowed(result, state)).filter(Boolean) : results;
  return some.filter(
    (result) =>
      exact.every((key) => result[key] === state[key]) &&
      (!state.text || hasWords((result.words ??= searchText(result)), state.text)),
  );
}

/** The findings of these results that pass every filter, in the order of reading. */
function findingsOf(some, state) {
  return some
    .flatMap((result) => result.findings.map((finding) => ({ result, finding })))
    .filter(({ finding }) => isAskedAbout(finding, state))
    .filter(({ result, finding }) => !state.text || hasWords(searchText(result, [finding]), state.text))
    .sort((a, b) => a.finding.place - b.finding.place);
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

function pointsLeftOut(result) {
  return sum(result.leftOut.map(([, points]) => points));
}

/** The address holds all state, so that any view can be linked to. `#tanh` is short for `#op=tanh`. */
function readState() {
  const hash = location.hash.slice(1);
  return Object.fromEntries(new URLSearchParams(hash && !hash.includes("=") ? `op=${hash}` : hash));
}

function address(state) {
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
}

function addressOf({ op, dtype, check, backend, mode, params }) {
  return address({ op, dtype, check, backend, mode, params });
}
