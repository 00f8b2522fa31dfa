// Small pieces of page. Text only ever enters as text nodes and attributes, never as markup.

const GLYPHS = { pass: "✓", known: "◆", unreviewed: "?", fail: "✕", unsupported: "–", error: "!" };
const PAGE = 200;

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

function row([name, ...cells], attributes = {}) {
  return el("tr", attributes, el("th", { scope: "row" }, name), cells.map((cell) => el("td", {}, cell)));
}

/** Long lists grow a page at a time. */
function list(names, items, cellsOf, style = "wide") {
  const body = el("tbody");
  const more = el("button", { class: "more", click: grow });
  function grow() {
    const shown = body.rows.length;
    body.append(...items.slice(shown, shown + PAGE).map((item) => row(cellsOf(item))));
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

function statusText(result) {
  return result.severity ? `${result.status}, ${result.severity}` : result.status;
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

function statusLegend(...extra) {
  const present = STATUSES.filter((status) => results.some((result) => result.status === status));
  const statuses = present.map((status) => statusChip({ status, severity: "" }));
  const severities = SEVERITIES.map((name) => el("span", { class: `cell ${name}` }, name));
  return el("div", { class: "legend" }, statuses, severities, el("span", { class: "quiet" }, extra));
}

/** A table of links that is one stop for Tab, and is walked with the arrow keys. */
function grid(names, rows, style) {
  const table = el("table", { class: `grid ${style}`, keydown: walk }, headRow(names), el("tbody", {}, rows));
  for (const link of table.querySelectorAll("a")) link.tabIndex = -1;
  const first = table.querySelector("a[aria-current]") ?? table.querySelector("a");
  if (first) first.tabIndex = 0;
  return table;
}

function walk(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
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

function copyButton(source, what) {
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(source.textContent);
      target.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(source);
      target.textContent = "Selected: press Ctrl-C";
    }
  }
  return el("button", { type: "button", click: copy, title: `Copy the ${what}` }, "Copy");
}

function pairs(rows) {
  return el("dl", {}, rows.map(([label, content]) => [el("dt", {}, label), el("dd", {}, content)]));
}

function kindsOfInput(title, kinds) {
  return el("details", {}, el("summary", {}, title), el("ul", {}, kinds.map((kind) => el("li", {}, kind))));
}

function findingCard(card) {
  const rows = card.rows.filter(([label]) => label !== "rerun");
  if (card.region !== "any" && !rows.some(([, text]) => text.endsWith(card.region))) rows.push(["region", card.region]);
  for (const [label, text] of card.rows.filter(([label]) => label === "rerun")) {
    const command = el("code", {}, text);
    rows.push([label, [command, copyButton(command, "command")]]);
  }
  const code = card.reproducer && el("pre", { tabindex: 0 }, card.reproducer);
  return el(
    "article",
    { class: `card ${card.standing} ${card.severity}` },
    el("h3", {}, el("span", { class: "badge" }, card.word), " ", card.title),
    pairs(rows),
    card.kinds?.length > 1 && kindsOfInput("Every kind of input that shows it", card.kinds),
    code && el("details", {}, el("summary", {}, "Reproduce with the library alone"), code, copyButton(code, "code")),
  );
}

function sweepCard(result, sweep) {
  const most = Math.max(...sweep.bins.map(([, points]) => points));
  const bar = (points) => el("span", { class: "bar", style: `width: ${(100 * Math.log1p(points)) / Math.log1p(most)}%` });
  const cells = ([label, points, share]) => [label.replace("<=", "≤"), count(points), share, bar(points)];
  return el(
    "article",
    { class: "card" },
    el("h3", {}, el("span", { class: "badge" }, "EXHAUSTIVE"), " ", resultLink(result)),
    pairs(sweep.rows),
    sweep.bins.length > 0 && list(["error", "points", "share", "log scale"], sweep.bins, cells, "bars"),
  );
}
