// Unpacks the embedded results, and chooses among them.

const STATUSES = ["unsupported", "pass", "known", "unreviewed", "fail", "error"];
const SEVERITIES = ["minor", "inaccurate", "wrong"];
const EXACT_FILTERS = ["backend", "mode", "dtype", "check", "status"];
const FILTERS = ["text", "severity", ...EXACT_FILTERS];

async function unpack(id) {
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function readResult(entry, op, chunk, at) {
  const [backend, mode, target, dtype, check, params, status, reason, maxUlp, listed, change, swept, resolution] = entry;
  const findings = listed.map(([standing, severity, kind, gist, place]) => ({ standing, severity, kind, gist, place }));
  const level = Math.max(-1, ...findings.filter(isFault).map((finding) => SEVERITIES.indexOf(finding.severity)));
  return {
    op, backend, mode, target, dtype, check, params, status, reason, maxUlp, findings, change, swept, resolution, chunk, at,
    severity: SEVERITIES[level] ?? "",
    rank: STATUSES.indexOf(status) * (SEVERITIES.length + 1) + level + 1,
  };
}

function isFault(finding) {
  return finding.standing !== "tolerated";
}

const index = await unpack("index");
const results = index.results.flatMap((entries, chunk) =>
  entries.map((entry, at) => readResult(entry, index.ops[chunk], chunk, at)),
);
const targets = index.targets.map(([backend, mode]) => (mode === "eager" ? backend : `${backend}:${mode}`));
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
  return `${result.check} ${result.dtype}${result.params && ` [${result.params}]`}`;
}

function hasSeverity(finding, severity) {
  return severity === "tolerated" ? !isFault(finding) : isFault(finding) && finding.severity === severity;
}

function searchText(result, findings = result.findings) {
  const words = findings.flatMap((finding) => [finding.kind, finding.gist]);
  return [result.op, result.target, caseName(result), result.reason, ...words].join("\n").toLowerCase();
}

function hasWords(text, query) {
  return query.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function matching(state) {
  const exact = EXACT_FILTERS.filter((key) => state[key]);
  return results.filter(
    (result) =>
      exact.every((key) => result[key] === state[key]) &&
      (!state.severity || result.findings.some((finding) => hasSeverity(finding, state.severity))) &&
      (!state.text || hasWords((result.words ??= searchText(result)), state.text)),
  );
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
