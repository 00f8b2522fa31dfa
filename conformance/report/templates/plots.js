// Error against an input or a length, and maps of the plane. Shape and lightness carry what colour does.

const MARKS = [
  "m-1,0a1,1 0 1,0 2,0a1,1 0 1,0 -2,0z",
  "m-.9,-.9h1.8v1.8h-1.8z",
  "m0,-1.2l1.1,2h-2.2z",
  "m0,-1.3l1.2,1.3l-1.2,1.3l-1.2,-1.3z",
  "m0,1.2l1.1,-2h-2.2z",
  "m-.8,-1.1l2,1.1l-2,1.1z",
  "m.8,-1.1l-2,1.1l2,1.1z",
];
const CURVE = { height: 350, left: 62, top: 10, bottom: 304, gap: 28, widest: 1100 };
// In decades. Past the highest error drawn, no digit is right in any dtype.
const LOWEST_ERROR = -1;
const HIGHEST_ERROR = 18;
const EVEN_DECADES = 16;
// Where labels would collide, the earlier one stays.
const SQUEEZED_TICKS = [0, 2, -2, 10, -10, 100, -100, 30, -30, 5, -5];
const ZOOMS = [["whole range", Infinity], ["1e-8 to 1e8", 8], ["1e-3 to 1e3", 3]];
// From within budget to far over it, in falling lightness.
const SHADES = [
  "#e3e8ee", "#fdc86b", "#fba445", "#f27f32", "#de5b33", "#c13e3f", "#9d2a4d", "#751d52", "#4b144a", "#1e0b2e",
];

function power(decade) {
  return decade >= -2 && decade <= 3 ? String(Number(`1e${decade}`)) : `1e${decade}`;
}

/** Works on the logarithm, since the number itself may lie just outside float64. */
function roughly(log) {
  if (log > -3 && log < 5) return String(Number((10 ** log).toPrecision(2)));
  const decade = Math.floor(log + 0.002);
  return `${Number((10 ** (log - decade)).toFixed(1))}e${decade}`;
}

function decades(low, high, most) {
  const step = [1, 2, 3, 5, 10, 20, 50, 100, 200].find((size) => (high - low) / size <= most) ?? 400;
  const ticks = [];
  for (let tick = Math.ceil(low / step) * step; tick <= high; tick += step) ticks.push(tick);
  return ticks;
}

/** Each point's sign, and the logarithms of its input's magnitude, its error and its budget. */
function curvePoints({ x, error, budget, scale: [steps, offset, errorSteps] }) {
  let place = 0;
  return x.map((delta, at) => {
    place += delta;
    const [sign, log] = [Math.sign(place), Math.abs(place) / steps - offset];
    return { sign, log, error: error[at] / errorSteps, budget: budget[at] / errorSteps };
  });
}

/** Two log axes back to back, with zero between them; or one, if no input is negative. */
function inputAxis(points, box) {
  const logs = points.filter((point) => point.sign).map((point) => point.log);
  const low = logs.length ? Math.floor(Math.min(...logs)) : 0;
  const high = Math.max(low + 1, Math.ceil(Math.max(...logs)));
  const signs = points.some((point) => point.sign < 0) ? [-1, 1] : [1];
  const origin = signs.length > 1 ? (box.left + box.right) / 2 : box.left + 6;
  const reach = box.right - 8 - origin - box.gap;
  // On an even scale of 600 decades, the ordinary magnitudes would share a few pixels.
  const squeezed = high - low > EVEN_DECADES;
  const warp = (log) => (squeezed ? Math.asinh(log / 2) : log);
  const place = ({ sign, log }) => origin + sign * (box.gap + (reach * (warp(log) - warp(low))) / (warp(high) - warp(low)));
  const wanted = (squeezed ? SQUEEZED_TICKS : decades(low, high, 14 / signs.length)).filter((log) => log >= low && log <= high);
  const ticks = points.some((point) => point.sign <= 0) ? [[origin, "0"]] : [];
  for (const point of wanted.flatMap((log) => signs.map((sign) => ({ sign, log })))) {
    const label = (point.sign < 0 ? "−" : "") + power(point.log);
    if (ticks.every(([x]) => Math.abs(x - place(point)) > 48)) ticks.push([place(point), label]);
  }
  return { place, ticks, squeezed };
}

function errorAxis(points) {
  // A budget that grows without bound near a zero must not squash the errors.
  const needed = points.flatMap((point) => [point.error, Math.min(point.budget, 1.9)]);
  const high = Math.min(HIGHEST_ERROR, Math.max(1, Math.ceil(Math.max(...needed) + 0.05)));
  const share = (log) => (Math.min(Math.max(log, LOWEST_ERROR), high) - LOWEST_ERROR) / (high - LOWEST_ERROR);
  const place = (log) => CURVE.bottom - 8 - share(log) * (CURVE.bottom - CURVE.top - 16);
  const label = (log) => (log === LOWEST_ERROR ? "≤" : log === HIGHEST_ERROR ? "≥" : "") + power(log);
  return { place, ticks: decades(LOWEST_ERROR, high, 8).map((log) => [place(log), label(log)]) };
}

function marker(style, x, y, over, ...children) {
  const transform = `translate(${x.toFixed(1)} ${y.toFixed(1)}) scale(${over ? 3.6 : 2.6})`;
  const looks = { class: over ? "mark over" : "mark", "vector-effect": "non-scaling-stroke" };
  return shape("path", { d: `M0,0${MARKS[style % MARKS.length]}`, transform, ...looks }, children);
}

/** One line for each sign. */
function polyline(points, x, y) {
  const step = (point, at) => (at && points[at - 1].sign === point.sign ? "L" : "M");
  return points.map((point, at) => `${step(point, at)}${x(point).toFixed(1)},${y(point).toFixed(1)}`).join("");
}

function pointText(name, axis, point) {
  const size = axis === "length" ? `= ${count(Math.round(10 ** point.log))}` : `≈ ${point.sign < 0 ? "-" : ""}${roughly(point.log)}`;
  const error = point.error >= 299 ? "unbounded" : point.error <= -2 ? "under 0.01" : `≈ ${roughly(point.error)}`;
  return `${name}: ${axis} ${point.sign ? size : "= 0"}, error ${error} ULP, budget ≈ ${roughly(point.budget)}`;
}

/** It is drawn at the `width` that it is shown at, so that its text keeps its size. */
function drawCurves(series, axis, width) {
  const all = series.flatMap((one) => one.points);
  if (!all.length) return [note("No point to show in this range.")];
  const box = { ...CURVE, right: width - 12, gap: Math.min(CURVE.gap, width / 30) };
  const [across, up] = [inputAxis(all, box), errorAxis(all)];
  const over = (one) => one.points.filter((point) => point.error > point.budget).length;
  const told = series.map((one) => `${one.name} is over budget in ${over(one)} of ${one.points.length} bands`);
  const height = (point) => up.place(point.error);
  const traces = series.map(({ name, style, points }) =>
    shape(
      "g",
      { class: `series-${style % MARKS.length}` },
      shape("path", { class: "trace", d: polyline(points, across.place, height) }),
      points.map((point) => {
        const title = shape("title", {}, pointText(name, axis, point));
        // Further rounds of shapes meet other colours.
        const mark = style + Math.floor(style / MARKS.length);
        return marker(mark, across.place(point), height(point), point.error > point.budget, title);
      }),
    ),
  );
  const { left, right, top, bottom } = box;
  const front = series.findLast((one) => one.points.length).points;
  const picture = shape(
    "svg",
    { class: "curve", viewBox: `0 0 ${width} ${box.height}`, role: "img", "aria-label": `Error against ${axis}: ${told.join("; ")}` },
    across.ticks.map(([x, label]) => [
      shape("line", { class: "rule", x1: x, x2: x, y1: top, y2: bottom }),
      shape("text", { x, y: bottom + 17, "text-anchor": x > right - 20 ? "end" : "middle" }, label),
    ]),
    up.ticks.map(([y, label]) => [
      shape("line", { class: "rule", x1: left, x2: right, y1: y, y2: y }),
      shape("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, label),
    ]),
    shape("rect", { class: "frame", x: left, y: top, width: right - left, height: bottom - top }),
    shape("text", { x: (left + right) / 2, y: bottom + 38, "text-anchor": "middle" }, axis, across.squeezed && " (log scale, squeezed far from ±1)"),
    shape("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, "error, ULP"),
    traces,
    shape("path", { class: "budget", d: polyline(front, across.place, (point) => up.place(point.budget)) }),
  );
  return explorable(picture);
}

/** The first of `curves` is drawn in front, with its budget. */
function curveFigure(curves) {
  const { axis } = curves[0].plot;
  const series = curves
    .filter(({ plot }) => plot.axis === axis)
    .map(({ name, plot }) => ({ name, style: targets.indexOf(name), points: curvePoints(plot), shown: true }));
  const canvas = el("div");
  let width = Math.min(innerWidth, CURVE.widest);
  new ResizeObserver(() => {
    const room = Math.min(canvas.clientWidth, CURVE.widest);
    if (!room || room === width) return;
    width = room;
    // Drawing at once could change the height that is being observed.
    requestAnimationFrame(draw);
  }).observe(canvas);
  const zoom = el("select", { change: draw }, ZOOMS.map(([name]) => el("option", {}, name)));
  function draw() {
    const near = (point) => !point.sign || Math.abs(point.log) <= ZOOMS[zoom.selectedIndex][1];
    const shown = series.filter((one) => one.shown).map((one) => ({ ...one, points: one.points.filter(near) }));
    canvas.replaceChildren(...drawCurves(shown.reverse(), axis, width));
  }
  const key = (...children) => shape("svg", { width: 22, height: 14, "aria-hidden": true }, children);
  const toggles = series.toSorted((a, b) => a.style - b.style).map((one) => {
    const toggle = ({ target }) => {
      one.shown = target.checked;
      draw();
    };
    const mark = marker(one.style + Math.floor(one.style / MARKS.length), 11, 7, true);
    const sample = key(shape("g", { class: `series-${one.style % MARKS.length}` }, mark));
    return el("label", {}, el("input", { type: "checkbox", checked: "", change: toggle }), sample, one.name);
  });
  draw();
  const budget = el("span", {}, key(shape("path", { class: "budget", d: "M0,9h22" })), " budget");
  return el(
    "figure",
    {},
    el("div", { class: "legend" }, toggles, budget, axis !== "length" && el("label", {}, `|${axis}| in `, zoom)),
    canvas,
    el("figcaption", {}, `The worst point ${axis === "length" ? "at each length" : "in each band"}. Filled marks are over budget.`),
  );
}

/** White with a margin, since a map's darkest cells would vanish into a dark page. Faults are most often at an edge. */
function backing(x, y, width, height) {
  return shape("rect", { class: "backing", x: x - 3, y: y - 3, width: width + 6, height: height + 6 });
}

function edgeText(edge) {
  const plain = !edge || Math.abs(Math.log10(Math.abs(edge))) < 3;
  return (plain ? String(edge) : edge.toExponential(0)).replace("+", "").replace(/^-/, "−");
}

/** The magnitudes of complex numbers have no negative half to draw. */
function withoutEmptyHalves({ axes, edges, rows }) {
  if (!axes.every((axis) => axis.endsWith(".abs"))) return { axes, edges, rows, least: "−inf" };
  const start = edges.indexOf(0) + 1;
  const names = axes.map((axis) => `|${axis.slice(0, -".abs".length)}|`);
  return { axes: names, edges: edges.slice(start), rows: rows.slice(start).map((text) => text.slice(start)), least: "0" };
}

function drawPlane(name, { axes, edges, rows, least }) {
  const [left, top, side] = [66, 6, 250];
  const size = side / (edges.length + 1);
  const bound = (at) => (at < 0 ? least : at < edges.length ? edges[at]?.toPrecision(2) : "inf");
  const cells = rows.flatMap((text, y) =>
    [...text.matchAll(/(\d)\1*/g)].map(({ 0: run, 1: level, index: x }) => {
      const place = `${axes[0]} in ${bound(x - 1)} to ${bound(x + run.length - 1)}, ${axes[1]} in ${bound(y - 1)} to ${bound(y)}`;
      const box = { x: left + x * size, y: top + side - (y + 1) * size, width: run.length * size, height: size };
      return shape("rect", { ...box, class: level > 0 && "over", fill: SHADES[level] }, shape("title", {}, `${place}: ${levelText(+level)}`));
    }),
  );
  const middle = (edges.length - 1) / 2;
  const ticked = [...new Set([-1, -0.5, 0, 0.5, 1].map((share) => Math.floor(middle) + Math.sign(share) * Math.ceil(Math.abs(share) * middle)))];
  const ticks = ticked.filter((at) => at in edges).map((at) => {
    const [x, y] = [left + (at + 1) * size, top + side - (at + 1) * size];
    return [
      shape("path", { class: "frame", d: `M${x},${top + side}v6M${left},${y}h-6` }),
      shape("text", { x, y: top + side + 18, "text-anchor": "middle" }, edgeText(edges[at])),
      shape("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, edgeText(edges[at])),
    ];
  });
  const tally = (pattern) => rows.join("").match(pattern)?.length ?? 0;
  const label = `${name} is over budget in ${tally(/[1-9]/g)} of ${tally(/\d/g)} cells of ${axes.join(" and ")}`;
  const picture = shape(
    "svg",
    { viewBox: `0 0 ${left + side + 16} ${top + side + 38}`, role: "img", "aria-label": label },
    shape("g", { "shape-rendering": "crispEdges" }, backing(left, top, side, side), cells),
    ticks,
    shape("text", { x: left + side / 2, y: top + side + 33, "text-anchor": "middle" }, axes[0]),
    shape("text", { transform: `translate(12 ${top + side / 2}) rotate(-90)`, "text-anchor": "middle" }, axes[1]),
  );
  return el("figure", {}, el("figcaption", {}, name), explorable(picture));
}

function levelText(level) {
  if (!level) return "within budget";
  return level < 9 ? `up to ${power(level)} × budget` : "over 1e8 × budget";
}

function planeFigure(planes) {
  const swatch = (colour, text) => el("span", {}, el("span", { class: "swatch", style: `background: ${colour}` }), " ", text);
  const key = [swatch("#fff", "no point"), [0, 1, 3, 6, 9].map((level) => swatch(SHADES[level], levelText(level)))];
  return [
    el("div", { class: "legend" }, key),
    el("div", { class: "planes" }, planes.map(({ name, plot }) => drawPlane(name, withoutEmptyHalves(plot)))),
  ];
}
