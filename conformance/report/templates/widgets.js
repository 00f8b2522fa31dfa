// Small pieces of page. Text only ever enters as text nodes and attributes, never as markup.

const GLYPHS = { pass: "✓", known: "◆", unreviewed: "?", fail: "✕", unsupported: "–", error: "!" };
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const PAGE = 200;
const ALARMING_ULP = 1000;
const COPIED_MILLISECONDS = 1500;
const GRID_KEYS = "In the table, the arrow keys move and Enter opens a cell.";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function count(number) {
  return number.toLocaleString("en");
}

function note(...children) {
  return el("p", { class: "quiet" }, children);
}

function headRow(names) {
  return el("thead", {}, el("tr", {}, names.map((name) => el("th", { scope: "col" }, name))));
}

/** A narrow screen shows a cell's name, from `names`, beside it. */
function row([name, ...cells], attributes = {}, names = []) {
  const cell = (content, at) => el("td", { "data-name": names[at + 1] }, content);
  return el("tr", attributes, el("th", { scope: "row" }, name), cells.map(cell));
}

/** Long lists grow a page at a time. */
function list(names, items, cellsOf, style = "wide") {
  const body = el("tbody");
  const more = el("button", { class: "more", click: grow });
  function grow() {
    const shown = body.rows.length;
    body.append(...items.slice(shown, shown + PAGE).map((item) => row(cellsOf(item), {}, names)));
    more.textContent = `Show more (${count(items.length - body.rows.length)} left)`;
    more.hidden = body.rows.length === items.length;
    if (shown) body.rows[shown].querySelector("a")?.focus();
  }
  grow();
  return el("div", { class: "scroll" }, el("table", { class: `list ${style}` }, headRow(names), body), more);
}

function resultLink(result) {
  return el("a", { href: addressOf(result) }, `${result.op} ${caseName(result)} on ${result.target}`);
}

function severityText({ severity, orWorse }) {
  return orWorse ? `${severity} or worse` : severity;
}

/** An error that looks like a fault says why it is none. */
function ulpText({ maxUlp, isWorstTolerated, status }) {
  if (maxUlp && isWorstTolerated) return `${maxUlp} (tolerated)`;
  return maxUlp && status === "pass" && ulpValue(maxUlp) >= ALARMING_ULP ? `${maxUlp} (within budget)` : maxUlp;
}

function statusText(result) {
  return result.severity ? `${result.status}, ${severityText(result)}` : result.status;
}

function statusChip(result, text = statusText(result)) {
  return el("span", { class: `cell ${result.status} ${result.severity}` }, `${GLYPHS[result.status]} ${text}`);
}

function resolutionText({ status, resolution }) {
  return status === "pass" && resolution ? `, resolution ${resolution}` : "";
}

function statusCell(result, content, attributes = {}) {
  const label = `${result.op} ${caseName(result)} on ${result.target}: ${statusText(result)}${resolutionText(result)}`;
  const common = { class: `cell ${result.status} ${result.severity}`, href: addressOf(result), tabindex: -1 };
  return el("a", { ...common, title: label, "aria-label": label, ...attributes }, content);
}

/** What those of these terms mean that are ours. `mark` draws a term. */
function meanings(terms, mark = (term) => el("b", {}, term)) {
  const used = Object.entries(index.meanings).filter(([term]) => terms.includes(term));
  return el("p", { class: "meanings" }, used.map(([term, meaning]) => el("span", {}, mark(term), `: ${meaning}`)));
}

function statusLegend(some, remark) {
  const mark = (term) => (STATUSES.includes(term) ? statusChip({ status: term, severity: "" }) : el("span", { class: `cell ${term}` }, term));
  return [meanings([...distinct(some, "status"), ...distinct(some, "severity")], mark), note(remark, " ", GRID_KEYS)];
}

/** A table of links that is one stop for Tab, and is walked with the arrow keys. */
function grid(names, rows, style) {
  const table = el("table", { class: `grid ${style}`, keydown: walk, focusin: reveal }, headRow(names), el("tbody", {}, rows));
  for (const link of table.querySelectorAll("a")) link.tabIndex = -1;
  const first = table.querySelector("a[aria-current]") ?? table.querySelector("a");
  if (first) first.tabIndex = 0;
  return table;
}

function walk(event) {
  const step = ARROWS[event.key];
  const start = event.target.closest("td, th");
  if (!step || !start || event.altKey || event.metaKey) return;
  event.preventDefault();
  const { rows } = event.currentTarget;
  let [down, across] = [start.parentElement.rowIndex, start.cellIndex];
  for (let cell = start; cell; ) {
    cell = rows[(down += step[0])]?.cells[(across += step[1])];
    const link = cell?.querySelector("a");
    if (link) {
      [event.target.tabIndex, link.tabIndex] = [-1, 0];
      return link.focus();
    }
  }
}

/** The browser would leave a focused cell under the row and column of names, which stay in place. */
function reveal({ target, currentTarget: table }) {
  if (!target.matches(":focus-visible")) return;
  target.style.scrollMarginTop = `${table.tHead.offsetHeight + 4}px`;
  target.style.scrollMarginLeft = `${target.closest("td") ? table.rows[0].cells[0].offsetWidth + 4 : 0}px`;
  target.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function copyButton(source, what) {
  let timer;
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(source.textContent);
      target.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(source);
      target.textContent = "Selected: press Ctrl-C";
    }
    clearTimeout(timer);
    timer = setTimeout(() => (target.textContent = "Copy"), COPIED_MILLISECONDS);
  }
  return el("button", { type: "button", click: copy, title: `Copy the ${what}` }, "Copy");
}

function folded(title, ...content) {
  return el("details", {}, el("summary", {}, title), content);
}

function textToCopy(title, text, what) {
  const block = el("pre", { tabindex: 0 }, text);
  return folded(title, copyButton(block, what), block);
}

function pairs(rows) {
  return el("dl", {}, rows.map(([label, content]) => [el("dt", {}, label), el("dd", {}, content)]));
}

function kindsOfInput(title, kinds) {
  return folded(title, el("ul", {}, kinds.map((kind) => el("li", {}, kind))));
}

/** A report that would be too large with every `bug` has the `command` that prints it. */
function findingCard(card, bug, command) {
  const rows = card.rows.filter(([label]) => label !== "rerun");
  if (card.region && !rows.some(([, text]) => text.endsWith(card.region))) rows.push(["region", card.region]);
  for (const [label, text] of card.rows.filter(([label]) => label === "rerun")) {
    const code = el("code", {}, text);
    rows.push([label, [code, copyButton(code, "command")]]);
  }
  return el(
    "article",
    { class: `card ${card.standing} ${card.severity}` },
    el("h3", {}, el("span", { class: "badge" }, card.word), " ", card.title),
    pairs(rows),
    card.kinds?.length > 1 && kindsOfInput("Every kind of input that shows it", card.kinds),
    card.reproducer && textToCopy(`Reproduce with ${card.needs}`, card.reproducer, "code"),
    bug ? textToCopy("Bug report, ready to file", bug, "bug report") : textToCopy("Command for a bug report", command, "command"),
  );
}

function sweepCard(result, sweep) {
  const most = Math.max(...sweep.bins.map(([, points]) => points));
  const bar = (points) => el("span", { class: "bar", style: `width: ${(100 * Math.log1p(points)) / Math.log1p(most)}%` });
  const cells = ([label, points, share]) => [label, count(points), share, bar(points)];
  return el(
    "article",
    { class: "card" },
    el("h3", {}, el("span", { class: "badge" }, "EXHAUSTIVE"), " ", resultLink(result)),
    pairs(sweep.rows),
    sweep.bins.length > 0 && list(["error", "points", "share", "log scale"], sweep.bins, cells, "bars"),
  );
}
