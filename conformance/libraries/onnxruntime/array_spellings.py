"""ONNX's spellings. Each is one node."""

from conformance.backends.array_spellings import (
    dimensions,
    each,
    has,
    has_aligned_corners,
    is_cut,
    only_with,
    padding_pairs,
    require,
    rope_table,
)
from conformance.backends.spelling import Site, Spelling


def _weights(site: Site, axis: int) -> str:
    """The operators need them, so ones and zeros stand for those that are left out."""
    usual = (f"np.{name}({site.shape[axis]}, {{0}}.dtype)" for name in ("ones", "zeros"))
    return ", ".join(
        f"{{{at}}}" if has(site, at) else default for at, default in zip(range(1, len(site.args)), usual, strict=False)
    )


def _norm(operator: str, axis: int, more: str = "") -> Spelling:
    def spell(site: Site) -> str:
        require(site.arrays[0].itemsize < 8, "the operator's epsilon and its statistics are float32")
        return site.fill(f"node({operator!r}, {{0}}, {_weights(site, axis)}, epsilon={{eps}}{more})")

    return spell


def _window(site: Site) -> str:
    require(not is_cut(site), "ONNX's padding cannot be negative")
    before, after = zip(*padding_pairs(site), strict=True)
    sizes = f"strides={each(site, 'stride')}, pads={[*before, *after]}"
    return sizes + (f", dilations={each(site, 'dilation')}" if "dilation" in site.given else "")


def _convolution(operator: str) -> Spelling:
    return lambda site: site.fill(
        f"node({operator!r}, {{0}}, {{1}}{', {2}' if has(site, 2) else ''}, {_window(site)}, group={{groups}})"
    )


def _pool(operator: str, more: str = "") -> Spelling:
    return lambda site: site.fill(
        f"node({operator!r}, {{0}}, kernel_shape={each(site, 'window')}, {_window(site)}{more}, "
        "ceil_mode=int({ceil_mode}))"
    )


def _attention(site: Site) -> str:
    require(site["scale"] > 0, "the operator takes the square root of its scale")
    mask = "".join(f", {{{at}}}" for at in (3, 4) if has(site, at))
    return site.fill(
        f"node('Attention', {{0}}, {{1}}, {{2}}{mask}, is_causal=int({{causal}}), scale={{scale}}, opset=23)"
    )


def _rope(site: Site) -> str:
    tables = ", ".join(f"{rope_table(site, function)}.astype({{0}}.dtype)" for function in ("cos", "sin"))
    return site.fill(f"node('RotaryEmbedding', {{0}}, {tables}, interleaved=int({{interleaved}}), opset=23)")


def _cross_entropy(site: Site) -> str:
    require(has(site, 1) and not site["smoothing"], "ONNX's loss has no soft labels and no smoothing")
    return site.fill("node('SoftmaxCrossEntropyLoss', {0}, {1}, ignore_index=-100, reduction={reduction})")


def _resize(site: Site) -> str:
    method = site["method"]
    require(method in ("nearest", "linear") or dimensions(site) == 2, "the runtime's cubic is for two dimensions")
    sizes = f"np.array({[*site.shape[:2], *site['size']]}, np.int64)"
    options = f"mode={'cubic' if method == 'keys' else method!r}"
    if method == "keys":
        options += ", cubic_coeff_a=-0.5, exclude_outside=1"
    if has_aligned_corners(site):
        options += ", coordinate_transformation_mode='align_corners'"
    return site.fill(f"node('Resize', {{0}}, None, None, {sizes}, {options})")


def _rfft(site: Site) -> str:
    """A last axis holds the real and imaginary parts."""
    return site.fill(f"node('DFT', {{0}}[..., None], onesided=1).view('c{2 * site.arrays[0].itemsize}')[..., 0]")


SPELLINGS: dict[str, Spelling] = {
    "layer_norm": _norm("LayerNormalization", -1),
    "rms_norm": _norm("RMSNormalization", -1, ", opset=23"),
    "group_norm": _norm("GroupNormalization", 1, ", num_groups={groups}"),
    "normalize": only_with("node('LpNormalization', {0})", eps=0.0),
    "attention": _attention,
    "rope": _rope,
    "cross_entropy": _cross_entropy,
    "conv": _convolution("Conv"),
    "conv_transpose": _convolution("ConvTranspose"),
    "avg_pool": _pool("AveragePool", ", count_include_pad=int({count_padding})"),
    "adaptive_avg_pool": only_with("node('GlobalAveragePool', {0})", size=(1, 1)),
    "max_pool": _pool("MaxPool"),
    "resize": _resize,
    "embedding": "node('Gather', {0}, {1})",
    "scatter_add": "node('ScatterElements', {0}, {1}, {2}, reduction='add')",
    "top_k": "node('TopK', {0}, np.array([{k}], np.int64), outputs=2)",
    "rfft": _rfft,
    "det": "node('Det', {0})",
}
