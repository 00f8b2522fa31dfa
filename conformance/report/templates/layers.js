// The error along a model's layers: what each adds itself, and what it inherits.

/** `guilty` names the layers that a finding blames. */
function layersFigure(layers, caption, guilty = []) {
  const sizes = layers.flatMap(([, ...errors]) => errors).filter((size) => size > 0 && size <= 1);
  const [low, high] = [Math.log10(Math.min(1, ...sizes)) - 0.5, Math.log10(Math.max(0, ...sizes) || 1)];
  const cell = (size, kind) => {
    const share = size > 0 ? Math.min((Math.log10(size) - low) / (high - low), 1) : 0;
    return [size >= 1e300 ? "not finite" : size ? size.toExponential(1) : "0", el("span", { class: `bar ${kind}`, style: `width: ${100 * share}%` })];
  };
  const rows = layers.map(([name, own, inherited]) => {
    const isGuilty = guilty.includes(name);
    const label = [name || "(top level)", isGuilty && el("strong", {}, " ✕ blamed")];
    return row([label, cell(own, "own"), cell(inherited, "inherited")], { class: isGuilty && "blamed" });
  });
  const table = el("table", { class: "list layers" }, headRow(["layer", "its own error", "inherited"]), el("tbody", {}, rows));
  return el("figure", {}, el("figcaption", {}, caption, " The bars have a log scale."), el("div", { class: "scroll", tabindex: 0 }, table));
}

/** The first result of a comparison has the layers, and a failing gradient's page needs them too. */
async function comparedLayers(ofOp, chosen) {
  const owner = ofOp.find((result) => result.hasLayers && result.dtype === chosen.dtype && result.target === chosen.target);
  if (!owner) return false;
  const { rows, guilty } = (await detailsOf(owner)).compared.layers;
  const caption = "The relative error of each layer's result, in the order in which they return. Its own error is on the inputs that it really got.";
  return [el("h3", {}, "Layers"), layersFigure(rows, caption, guilty)];
}

/** A model has hundreds, in a box that scrolls. */
function revealBlamedLayer(page) {
  const blamed = page.querySelector(".layers .blamed");
  const box = blamed?.closest(".scroll");
  if (box) box.scrollTop = blamed.offsetTop - box.clientHeight / 2;
}
