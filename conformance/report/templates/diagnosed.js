// A result of `diagnose`: the bits that each line loses, and the error along a model's layers.

const MOST_BITS_SHOWN = 24;

function sourceFigure(file, lines, blamed) {
  const rows = lines.map(([, number, code, bits], at) => {
    const isBlamed = blamed.some(([other, line]) => other === file && line === number);
    const style = `width: ${(100 * Math.min(bits, MOST_BITS_SHOWN)) / MOST_BITS_SHOWN}%`;
    const lost = bits !== null && [bits.toFixed(1), el("span", { class: "bar", style })];
    const marks = [isBlamed && "blamed", at > 0 && lines[at - 1][1] < number - 1 && "after-gap"].filter(Boolean);
    return row([String(number), lost, [el("code", {}, code), isBlamed && el("strong", {}, " blamed")]], { class: marks.join(" ") });
  });
  const table = el("table", { class: "list source" }, headRow(["line", "bits lost", "code"]), el("tbody", {}, rows));
  return el("figure", {}, el("figcaption", {}, el("code", {}, file)), el("div", { class: "scroll", tabindex: 0 }, table));
}

function lossesFigures({ inputs, lines, layers, blamed }) {
  return [
    el("h3", {}, "Where bits are lost"),
    note(`On this input: ${inputs}. Each call is rounded as it is written, so a library's own fault does not show here.`),
    [...groupBy(lines, ([file]) => file)].map(([file, ofFile]) => sourceFigure(file, ofFile, blamed)),
    layers.length > 0 && layersFigure(layers, "The relative error of each layer's result, in the order that they run."),
  ];
}
