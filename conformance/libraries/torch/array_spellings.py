"""PyTorch's spellings."""

from conformance.backends.array_spellings import (
    dimensions,
    has,
    has_aligned_corners,
    is_evenly_padded,
    require,
)
from conformance.backends.spelling import Site, Spelling

_F = "torch.nn.functional."


def _by_dimensions(name: str, arguments: str) -> Spelling:
    return lambda site: site.fill(f"{_F}{name}{dimensions(site)}d({arguments})")


def _attention(site: Site) -> str:
    grouped = ", enable_gqa=True" if site.arrays[0].shape[1] != site.arrays[1].shape[1] else ""
    mask = "{3}" if has(site, 3) else "{4}"
    options = f"{mask}, is_causal={{causal}}, scale={{scale}}{grouped}"
    return site.fill(f"{_F}scaled_dot_product_attention({{0}}, {{1}}, {{2}}, {options})")


def _conv(site: Site) -> str:
    require(is_evenly_padded(site), "PyTorch's convolution pads both ends of an axis alike")
    return site.fill(
        f"{_F}conv{dimensions(site)}d({{0}}, {{1}}, {{2}}, {{stride}}, {{padding}}, {{dilation}}, {{groups}})"
    )


def _cross_entropy(site: Site) -> str:
    target = "{1}" if has(site, 1) else "{2}"
    return site.fill(f"{_F}cross_entropy({{0}}, {target}, reduction={{reduction}}, label_smoothing={{smoothing}})")


def _kl_div(site: Site) -> str:
    reduction = "batchmean" if site["reduction"] == "mean" else site["reduction"]
    source = site.fill(f"{_F}kl_div({{0}}, {{1}}, reduction={reduction!r})")
    return f"{source}.sum(-1)" if reduction == "none" else source


def _resize(site: Site) -> str:
    require(site["method"] != "keys", "PyTorch has that cubic only together with smoothing")
    require(site["method"] != "cubic" or dimensions(site) == 2, "PyTorch's cubic is for two dimensions")
    if site["method"] == "nearest":
        return site.fill(f"{_F}interpolate({{0}}, {{size}}, mode='nearest-exact')")
    mode = ("", "bi", "tri")[dimensions(site) - 1] + site["method"]
    return site.fill(f"{_F}interpolate({{0}}, {{size}}, mode={mode!r}, align_corners={has_aligned_corners(site)})")


def _scaled_matmul(site: Site) -> str:
    require(site["scaling"] != "block", "PyTorch's scales by block must be powers of two, in a layout of the GPU's")
    return site.fill("torch._scaled_mm({0}, {1}.mT.contiguous().mT, {2}, {3}, out_dtype={dtype})")


SPELLINGS: dict[str, Spelling] = {
    "layer_norm": _F + "layer_norm({0}, {0}.shape[-1:], {1}, {2}, {eps})",
    "rms_norm": _F + "rms_norm({0}, {0}.shape[-1:], {1}, {eps})",
    "group_norm": _F + "group_norm({0}, {groups}, {1}, {2}, {eps})",
    "batch_norm": _F + "batch_norm({0}, None, None, {1}, {2}, training=True, eps={eps})",
    "normalize": _F + "normalize({0}, dim=-1, eps={eps})",
    "cosine_similarity": _F + "cosine_similarity({0}, {1}, dim=-1, eps={eps})",
    "cdist": "torch.cdist({0}, {1}, p={p})",
    "attention": _attention,
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy_with_logits": _F + "binary_cross_entropy_with_logits({0}, {1}, reduction={reduction})",
    "kl_div": _kl_div,
    "conv": _conv,
    "conv_transpose": _by_dimensions("conv_transpose", "{0}, {1}, {2}, {stride}, {padding}, 0, {groups}, {dilation}"),
    "avg_pool": _by_dimensions("avg_pool", "{0}, {window}, {stride}, {padding}, {ceil_mode}, {count_padding}"),
    "adaptive_avg_pool": _by_dimensions("adaptive_avg_pool", "{0}, {size}"),
    "max_pool": _by_dimensions("max_pool", "{0}, {window}, {stride}, {padding}, {dilation}, {ceil_mode}"),
    "resize": _resize,
    "embedding": _F + "embedding({1}, {0})",
    "scatter_add": "torch.scatter_add({0}, 0, {1}, {2})",
    "sort": "torch.sort({0}, dim={axis}).values",
    "top_k": "tuple(torch.topk({0}, {k}))",
    "logcumsumexp": "torch.logcumsumexp({0}, dim={axis})",
    "scaled_matmul": _scaled_matmul,
    "grouped_matmul": "torch._grouped_mm({0}, {1}, offs={2}.cumsum(0, dtype=torch.int32))",
    **{name: f"torch.fft.{name}({{0}})" for name in ("fft", "ifft", "rfft")},
    "solve": "torch.linalg.solve({0}, {1})",
    "matrix_inverse": "torch.linalg.inv({0})",
    **{name: f"torch.linalg.{name}({{0}})" for name in ("det", "cholesky", "matrix_exp")},
    **{name: f"tuple(torch.linalg.{name}({{0}}))" for name in ("qr", "eigh")},
    "svd": "(lambda u, s, vh: (s, u, vh.mH))(*torch.linalg.svd({0}, full_matrices=False))",
}
