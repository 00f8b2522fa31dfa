"""TensorFlow's spellings. On a CPU its images have their channels last."""

from conformance.backends.array_spellings import (
    dimensions,
    each,
    from_last,
    has,
    has_aligned_corners,
    is_cut,
    only_with,
    padding_pairs,
    require,
    to_last,
)
from conformance.backends.spelling import Site, Spelling


def _on_image(site: Site, template: str) -> str:
    """`IMAGE` stands for the first argument."""
    source = template.replace("IMAGE", f"tf.transpose({{0}}, {to_last(site)})")
    return site.fill(f"tf.transpose({source}, {from_last(site)})")


def _filters(site: Site) -> str:
    return f"tf.transpose({{1}}, {[*range(2, len(site.shape)), 1, 0]})"


def _with_bias(site: Site, source: str) -> str:
    return f"tf.nn.bias_add({source}, {{2}})" if has(site, 2) else source


def _conv(site: Site) -> str:
    stride, dilation = each(site, "stride"), each(site, "dilation")
    require(min(max(stride), max(dilation)) == 1, "TensorFlow's convolution takes a stride or a dilation, not both")
    require(not is_cut(site), "TensorFlow's padding cannot be negative")
    image = f"tf.pad(IMAGE, {[[0, 0], *map(list, padding_pairs(site)), [0, 0]]})"
    return _on_image(
        site, _with_bias(site, f"tf.nn.convolution({image}, {_filters(site)}, {stride}, dilations={dilation})")
    )


def _conv_transpose(site: Site) -> str:
    require(site["groups"] == 1 and site["dilation"] == 1, "TensorFlow's conv_transpose has no groups or dilation here")
    require(not any(each(site, "padding")), "TensorFlow's conv_transpose takes no widths of padding")
    _, outs, *window = site.arrays[1].shape
    axes = zip(site.shape[2:], each(site, "stride"), window, strict=True)
    shape = [site.shape[0], *((size - 1) * hop + width for size, hop, width in axes), outs]
    source = f"tf.nn.conv_transpose(IMAGE, {_filters(site)}, {shape}, {each(site, 'stride')}, 'VALID')"
    return _on_image(site, _with_bias(site, source))


def _pool(function: str) -> Spelling:
    def spell(site: Site) -> str:
        window, stride, padding = (each(site, name) for name in ("window", "stride", "padding"))
        is_same = set(stride) == {1} and window == [2 * width + 1 for width in padding]
        require(is_same or not any(padding), "TensorFlow's pools take no widths of padding")
        require(not site["ceil_mode"], "TensorFlow's pools have no ceil_mode")
        require(site.given.get("dilation", 1) == 1, "TensorFlow's pools have no dilation")
        require(not site.given.get("count_padding"), "TensorFlow's avg_pool does not count the padding")
        return _on_image(site, f"tf.nn.{function}(IMAGE, {window}, {stride}, {'SAME' if any(padding) else 'VALID'!r})")

    return spell


def _resize(site: Site) -> str:
    require(dimensions(site) == 2, "TensorFlow resizes images of two dimensions")
    require(site["method"] != "cubic", "TensorFlow's cubic is the one of Keys")
    require(not has_aligned_corners(site), "tf.image.resize cannot align the corners")
    require(site["method"] == "nearest" or site.arrays[0].itemsize == 4, "TensorFlow interpolates in float32")
    method = {"linear": "bilinear", "keys": "bicubic", "nearest": "nearest"}[site["method"]]
    return _on_image(site, f"tf.image.resize(IMAGE, {{size}}, {method!r})")


def _batch_norm(site: Site) -> str:
    require(has(site, 1), "TensorFlow's fused_batch_norm needs a weight and a bias")
    weights = "tf.cast({1}, tf.float32), tf.cast({2}, tf.float32)"
    return _on_image(site, f"tf.compat.v1.nn.fused_batch_norm(IMAGE, {weights}, epsilon={{eps}})[0]")


def _cross_entropy(site: Site) -> str:
    require(site["reduction"] == "none" and not site["smoothing"], "TensorFlow's loss has no reduction or smoothing")
    if not has(site, 1):
        return site.fill("tf.nn.softmax_cross_entropy_with_logits({2}, {0})")
    require(site.arrays[1].min() >= 0, "TensorFlow's loss ignores no label")
    return site.fill("tf.nn.sparse_softmax_cross_entropy_with_logits({1}, {0})")


def _scatter_add(site: Site) -> str:
    columns = f"tf.broadcast_to(tf.range({site.shape[1]}, dtype=tf.int64), {site.arrays[1].shape})"
    return site.fill(f"tf.tensor_scatter_nd_add({{0}}, tf.stack([{{1}}, {columns}], -1), {{2}})")


SPELLINGS: dict[str, Spelling] = {
    "batch_norm": _batch_norm,
    "normalize": "tf.math.l2_normalize({0}, axis=-1, epsilon={eps} ** 2)",
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy_with_logits": only_with(
        "tf.nn.sigmoid_cross_entropy_with_logits({1}, {0})", reduction="none"
    ),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "avg_pool": _pool("avg_pool"),
    "max_pool": _pool("max_pool"),
    "resize": _resize,
    "embedding": "tf.nn.embedding_lookup({0}, {1})",
    "scatter_add": _scatter_add,
    "sort": "tf.sort({0}, axis={axis})",
    "top_k": "(lambda values, indices: (values, tf.cast(indices, tf.int64)))(*tf.math.top_k({0}, {k}))",
    "logcumsumexp": "tf.math.cumulative_logsumexp({0}, axis={axis})",
    **{name: f"tf.signal.{name}({{0}})" for name in ("fft", "ifft", "rfft")},
    "solve": "tf.linalg.solve({0}, {1})",
    "matrix_inverse": "tf.linalg.inv({0})",
    "matrix_exp": "tf.linalg.expm({0})",
    **{name: f"tf.linalg.{name}({{0}})" for name in ("det", "cholesky")},
    **{name: f"tuple(tf.linalg.{name}({{0}}))" for name in ("qr", "svd")},
    "eigh": "(lambda w, v: (tf.math.real(w), v))(*tf.linalg.eigh({0}))",
}
