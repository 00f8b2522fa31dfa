// A result of `compare`: where in the output its errors are, and how large they are beside their limit.

// By level. Those within the limit are cool and pale, and those over it warm and ever darker.
const LEVEL_SHADES = ["#f3f6fa", "#dfe8f2", "#c6d7e9", "#a9c3de", "#ee7a2e", "#d1472f", "#a3254a", "#6b1650", "#26092f"];
const UNJUDGED_SHADE = "#6f7680";
const MAP = { width: 350, left: 58, right: 344, top: 4, tallest: 190, rowHeight: 28 };

/** The first and last index of the elements in cells `from` up to `to`, of `cells` along an axis of `size`. */
function indexRange(from, to, cells, size) {
  const [first, last] = [Math.floor((from * size) / cells), Math.floor((to * size) / cells) - 1];
  return first === last ? count(first) : `${count(first)} to ${count(last)}`;
}

function mapLayout({ shape: sizes, rows }) {
  const [across, down] = [sizes.at(-1) ?? 1, sizes.slice(0, -1).reduce((a, b) => a * b, 1)];
  const columns = rows[0].length;
  const place = (x, toX, y, toY) => {
    const along = indexRange(x, toX, columns, across);
    return sizes.length < 2 ? `element ${along}` : `row ${indexRange(y, toY, rows.length, down)}, column ${along}`;
  };
  return { across, down, columns, place, height: Math.min(MAP.tallest, rows.length * MAP.rowHeight) };
}

function mapRuns({ rows, levels }) {
  return rows.flatMap((text, y) =>
    [...text.matchAll(/(.)\1*/g)].map(({ 0: run, 1: level, index: x }) => {
      const [name, , , over] = levels[level] ?? [];
      return { x, y, length: run.length, over, shade: LEVEL_SHADES[level] ?? UNJUDGED_SHADE, name };
    }),
  );
}

function mapSummary(runs, { place }) {
  const over = runs.filter((run) => run.over);
  if (!over.length) return "no element is over its limit";
  const [xs, ys] = [over.flatMap((run) => [run.x, run.x + run.length]), over.flatMap((run) => [run.y, run.y + 1])];
  return `the elements over their limit lie within ${place(Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys))}`;
}

function drawErrorMap(map) {
  const [layout, runs] = [mapLayout(map), mapRuns(map)];
  const { across, down, columns, place, height } = layout;
  const { left, right, top } = MAP;
  const [wide, tall, bottom] = [(right - left) / columns, height / map.rows.length, top + height];
  const cells = runs.map(({ x, y, length, over, shade, name }) =>
    shape(
      "rect",
      { class: over && "over", x: left + x * wide, y: top + y * tall, width: length * wide, height: tall, fill: shade },
      shape("title", {}, `${place(x, x + length, y, y + 1)}: ${name ? `${name} times the limit` : "not judged"}`),
    ),
  );
  const text = (x, y, anchor, words) => shape("text", { x, y, "text-anchor": anchor }, words);
  const last = (size) => (size > 1e6 ? size.toExponential(1).replace("+", "") : count(size - 1));
  return shape(
    "svg",
    { class: "error-map", viewBox: `0 0 ${MAP.width} ${bottom + 20}`, role: "img", "aria-label": `Map of the error: ${mapSummary(runs, layout)}` },
    shape("g", { "shape-rendering": "crispEdges" }, backing(left, top, right - left, height), cells),
    text(left, bottom + 15, "start", "0"),
    text((left + right) / 2, bottom + 15, "middle", map.shape.length < 2 ? "element" : "column"),
    across > 1 && text(right, bottom + 15, "end", last(across)),
    down > 1 && [
      text(left - 6, top + 10, "end", "0"),
      text(left - 6, top + height / 2 + 4, "end", "row"),
      text(left - 6, bottom, "end", last(down)),
    ],
  );
}

function mapFigure(map) {
  const { across, down, columns } = mapLayout(map);
  const caption = [
    `The error over its limit, on this input: ${map.inputs}. The shape is [${map.shape.join(", ")}].`,
    map.shape.length > 2 && " The last axis runs across, and all the others down.",
    columns * map.rows.length < across * down && " A cell has the worst of its elements.",
  ];
  return el("figure", {}, explorable(drawErrorMap(map)), el("figcaption", {}, caption));
}

/** A table, so that a screen reader gets every figure. Its swatches are the map's legend. */
function levelsFigure({ levels, rows }) {
  const most = Math.max(1, ...levels.map(([, elements]) => elements));
  const swatch = (shade) => el("span", { class: "swatch", style: `background: ${shade}` });
  const firstOver = levels.findIndex(([, , , over]) => over);
  const lines = levels.map(([name, elements, share], level) => {
    const style = `width: ${(100 * Math.log1p(elements)) / Math.log1p(most)}%; background: ${LEVEL_SHADES[level]}`;
    return [
      level === firstOver && el("tr", { class: "limit" }, el("td", { colspan: 4 }, "the limit: elements below this line are over it")),
      row([[swatch(LEVEL_SHADES[level]), " ", name], count(elements), elements > 0 && share, elements > 0 && el("span", { class: "bar", style })]),
    ];
  });
  return el(
    "figure",
    {},
    el("table", { class: "list levels" }, headRow(["error / limit", "elements", "share", "log scale"]), el("tbody", {}, lines)),
    rows.some((text) => text.includes(".")) && el("div", { class: "legend" }, el("span", {}, swatch(UNJUDGED_SHADE), " not judged")),
  );
}

function comparedDetails({ result, details: { compared } }) {
  return el(
    "div",
    { class: "compared" },
    el("p", {}, statusChip(result), ` ${compared.quantity}, on ${result.target}`),
    compared.map && el("div", { class: "pictures" }, mapFigure(compared.map), levelsFigure(compared.map)),
    result.status === "error" && el("p", {}, result.reason),
    pairs(compared.rows),
    compared.losses && lossesFigures(compared.losses),
    compared.kinds.length > 0 && kindsOfInput("The kinds of input that were judged", compared.kinds),
  );
}
