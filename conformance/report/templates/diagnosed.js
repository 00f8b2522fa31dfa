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

function layersFigure(layers) {
  const sizes = layers.flatMap(([, ...errors]) => errors).filter((size) => size > 0 && size <= 1);
  const [low, high] = [Math.log10(Math.min(...sizes)) - 0.5, Math.log10(Math.max(...sizes))];
  const cell = (size, kind) => {
    const share = size > 0 ? Math.min((Math.log10(size) - low) / (high - low), 1) : 0;
    return [size >= 1e300 ? "not finite" : size ? size.toExponential(1) : "0", el("span", { class: `bar ${kind}`, style: `width: ${100 * share}%` })];
  };
  const rows = layers.map(([name, own, inherited]) => row([name || "(top level)", cell(own, "own"), cell(inherited, "inherited")]));
  const table = el("table", { class: "list layers" }, headRow(["layer", "its own error", "inherited"]), el("tbody", {}, rows));
  const caption = "The relative error of each layer's result, in the order that they run. The bars have a log scale.";
  return el("figure", {}, el("figcaption", {}, caption), el("div", { class: "scroll", tabindex: 0 }, table));
}

function lossesFigures({ inputs, lines, layers, blamed }) {
  return [
    el("h3", {}, "Where bits are lost"),
    note(`On this input: ${inputs}. Each call is rounded as it is written, so a library's own fault does not show here.`),
    [...groupBy(lines, ([file]) => file)].map(([file, ofFile]) => sourceFigure(file, ofFile, blamed)),
    layers.length > 0 && layersFigure(layers),
  ];
}
