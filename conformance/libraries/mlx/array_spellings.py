"""MLX's spellings. Its images have their channels last."""

from conformance.backends.array_spellings import (
    dimensions,
    each,
    from_last,
    has,
    has_aligned_corners,
    is_evenly_padded,
    only_with,
    padding_pairs,
    require,
    to_last,
)
from conformance.backends.spelling import Site, Spelling

# MLX's rule for the scale, by our names for the element and the rule.
_QUANTIZED = {
    ("e4m3", "ceil"): ("mxfp8", 32, 8),
    ("e2m1", "ceil"): ("mxfp4", 32, 4),
    ("e2m1", "e4m3"): ("nvfp4", 16, 4),
}


def _on_image(site: Site, template: str) -> str:
    """`IMAGE` stands for the first argument."""
    return site.fill(f"({template.replace('IMAGE', f'{{0}}.transpose({to_last(site)})')}).transpose({from_last(site)})")


def _sizes(site: Site, *names: str) -> str:
    return ", ".join(str(each(site, name)[0] if dimensions(site) == 1 else tuple(each(site, name))) for name in names)


def _convolution(function: str, filters: str) -> Spelling:
    def spell(site: Site) -> str:
        require(function == "conv" or site["groups"] == 1, "MLX's conv_transpose has no groups")
        weight = f"{{1}}{filters}.transpose({to_last(site)})"
        if is_evenly_padded(site):
            name, options = f"{function}{dimensions(site)}d", _sizes(site, "stride", "padding", "dilation")
        else:
            ends = tuple(map(list, zip(*padding_pairs(site), strict=True)))
            name, options = "conv_general", f"{each(site, 'stride')}, {ends}, {each(site, 'dilation')}"
        source = f"mx.{name}(IMAGE, {weight}, {options}, groups={{groups}})"
        return _on_image(site, source + " + {2}" if has(site, 2) else source)

    return spell


def _pool(layer: str) -> Spelling:
    def spell(site: Site) -> str:
        require(not site["ceil_mode"], "MLX's pools have no ceil_mode")
        require(site.given.get("dilation", 1) == 1, "MLX's pools have no dilation")
        counts = site.given.get("count_padding", True) or not any(each(site, "padding"))
        require(counts, "MLX's average always counts the padding")
        return _on_image(site, f"nn.{layer}{dimensions(site)}d({_sizes(site, 'window', 'stride', 'padding')})(IMAGE)")

    return spell


def _normalised(layer: str) -> Spelling:
    def spell(site: Site) -> str:
        source = f"nn.{layer.replace('CHANNELS', str(site.shape[1]))}(IMAGE)"
        return _on_image(site, source + " * {1} + {2}" if has(site, 1) else source)

    return spell


def _attention(site: Site) -> str:
    mask = "'causal'" if site["causal"] else "{3}" if has(site, 3) else "{4}"
    return site.fill(f"mx.fast.scaled_dot_product_attention({{0}}, {{1}}, {{2}}, scale={{scale}}, mask={mask})")


def _rope(site: Site) -> str:
    require(site.arrays[0].itemsize < 8, "MLX computes the angles in float32")
    options = "traditional={interleaved}, base={base}, scale=1.0, offset={offset}"
    return site.fill(f"mx.fast.rope({{0}}, {site.shape[-1]}, {options})")


def _cross_entropy(site: Site) -> str:
    require(not has(site, 1) or site.arrays[1].min() >= 0, "MLX's loss ignores no label")
    target = "{1}" if has(site, 1) else "{2}"
    return site.fill(
        f"nn.losses.cross_entropy({{0}}, {target}, label_smoothing={{smoothing}}, reduction={{reduction}})"
    )


def _resize(site: Site) -> str:
    require(site["method"] in ("linear", "cubic"), "MLX's Upsample lacks this method")
    # It takes factors, and rounds the sizes down.
    factors = tuple((new + 1e-9) / old for new, old in zip(site["size"], site.shape[2:], strict=True))
    require(site.arrays[0].itemsize < 8, "MLX computes the positions in float32")
    return _on_image(site, f"nn.Upsample({factors}, {{method}}, {has_aligned_corners(site)})(IMAGE)")


def _quantize(site: Site) -> str:
    form = _QUANTIZED.get((site["element"], site["scale"]))
    require(form, "MLX has no such format, or picks its scale by another rule")
    options = "mode={!r}, group_size={}, bits={}".format(*form or ())
    return site.fill(f"mx.dequantize(*mx.quantize({{0}}, {options}), {options}, dtype={{0}}.dtype)")


def _real(template: str) -> Spelling:
    def spell(site: Site) -> str:
        require(site.arrays[0].dtype.kind == "f", "MLX has this only for real matrices")
        return site.fill(template)

    return spell


def _rfft(site: Site) -> str:
    require(site.arrays[0].itemsize < 8, "MLX has no complex128")
    return site.fill("mx.fft.rfft({0})")


def _svd(site: Site) -> str:
    rank = min(site.shape[-2:])
    thin = f"(s, u[..., :{rank}], vh[..., :{rank}, :].conj().swapaxes(-1, -2))"
    return site.fill(f"(lambda u, s, vh: {thin})(*mx.linalg.svd({{0}}, stream=mx.cpu))")


SPELLINGS: dict[str, Spelling] = {
    "layer_norm": "mx.fast.layer_norm({0}, {1}, {2}, {eps})",
    "rms_norm": "mx.fast.rms_norm({0}, {1}, {eps})",
    "group_norm": _normalised("GroupNorm({groups}, CHANNELS, {eps}, affine=False, pytorch_compatible=True)"),
    "batch_norm": _normalised("BatchNorm(CHANNELS, {eps}, affine=False, track_running_stats=False)"),
    "cosine_similarity": only_with("nn.losses.cosine_similarity_loss({0}, {1}, axis=-1, eps=0.0)", eps=0.0),
    "attention": _attention,
    "rope": _rope,
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy_with_logits": "nn.losses.binary_cross_entropy({0}, {1}, reduction={reduction})",
    "conv": _convolution("conv", ""),
    "conv_transpose": _convolution("conv_transpose", ".swapaxes(0, 1)"),
    "avg_pool": _pool("AvgPool"),
    "max_pool": _pool("MaxPool"),
    "resize": _resize,
    "embedding": "mx.take({0}, {1}, axis=0)",
    "scatter_add": "{0}.at[{1}, mx.arange({0}.shape[1])].add({2})",
    "sort": "mx.sort({0}, axis={axis})",
    "logcumsumexp": "mx.logcumsumexp({0}, axis={axis})",
    "quantize_blocks": _quantize,
    **{name: f"mx.fft.{name}({{0}})" for name in ("fft", "ifft")},
    "rfft": _rfft,
    "solve": _real("mx.linalg.solve({0}, {1}, stream=mx.cpu)"),
    "matrix_inverse": _real("mx.linalg.inv({0}, stream=mx.cpu)"),
    **{name: _real(f"mx.linalg.{name}({{0}}, stream=mx.cpu)") for name in ("det", "cholesky", "qr")},
    "eigh": "mx.linalg.eigh({0}, stream=mx.cpu)",
    "svd": _svd,
}
