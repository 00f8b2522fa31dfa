"""How TensorFlow spells the ops."""

from conformance.backends.spelling import Site, Spelling, Unsupported, Vocabulary, lacking, literal
from conformance.libraries.tensorflow.array_spellings import SPELLINGS


def _moment(function: str) -> Spelling:
    def spell(site: Site) -> str:
        if site["correction"]:
            raise Unsupported(f"{function} takes no correction")
        return site.fill(function + "({0}, axis={axis}, keepdims={keepdims})")

    return spell


def _index(function: str) -> Spelling:
    """To TensorFlow no axis means the first, and there is no `keepdims`."""

    def spell(site: Site) -> str:
        source = site.fill(function + ("(tf.reshape({0}, [-1]))" if site["axis"] is None else "({0}, {axis})"))
        return f"tf.reshape({source}, {list(site.kept_shape)})" if site["keepdims"] else source

    return spell


def _norm(site: Site) -> str:
    # `tf.norm` reads a tuple as the two axes of a matrix.
    function = "tf.math.reduce_euclidean_norm" if isinstance(site["axis"], tuple) else "tf.norm"
    if "ord" in site.given:
        if site["ord"] < 0:
            raise Unsupported("tf.norm takes no negative order")
        return site.fill("tf.norm({0}, {ord}, axis={axis}, keepdims={keepdims})")
    source = site.fill(function + "({0}, axis={axis}, keepdims={keepdims})")
    return f"tf.math.real({source})" if site.arrays[0].dtype.kind == "c" else source


def _quantize(site: Site) -> str:
    low, high = map(literal, site["range"] or (0.0, 0.0))
    return (
        f"tf.quantization.quantize_and_dequantize_v2({site.args[0]}, {low}, {high}, "
        f"range_given={site['range'] is not None}, round_mode={site['round_mode'].upper()!r})"
    )


def _broadcast(template: str) -> Spelling:
    """For a function that does not broadcast its first argument against the others."""

    def spell(site: Site) -> str:
        if len({array.shape for array in site.arrays}) == 1:
            return site.fill(template)
        shape = f"tf.shape({' + '.join(site.args)})"
        return template.format(*(f"tf.broadcast_to({arg}, {shape})" for arg in site.args))

    return spell


VOCABULARY = Vocabulary(
    imports="import tensorflow as tf",
    namespaces=("tf.math", "tf.nn", "tf.math.special", "tf.bitwise", "tf", "tf.linalg"),
    spellings={
        **SPELLINGS,
        **{f"is{name}": f"tf.math.is_{name}" for name in ("finite", "inf", "nan")},
        "leaky_relu": "tf.nn.leaky_relu({0}, alpha=0.01)",
        "gelu_tanh": "tf.nn.gelu({0}, approximate=True)",
        **{
            name: f"tf.math.special.bessel_{name}"
            for name in ("i0", "i0e", "i1", "i1e", "k0", "k0e", "k1", "k1e", "j0", "j1", "y0", "y1")
        },
        "polygamma": "tf.math.polygamma(tf.cast({0}, {1}.dtype), {1})",
        "gammainc": "tf.math.igamma",
        "gammaincc": "tf.math.igammac",
        "expi": "tf.math.special.expint",
        "betainc": _broadcast("tf.math.betainc({0}, {1}, {2})"),
        "betaln": _broadcast("tf.math.lbeta(tf.stack([{0}, {1}], axis=-1))"),
        "div_no_nan": "tf.math.divide_no_nan",
        "floor_divide": "tf.math.floordiv",
        "remainder": "tf.math.floormod",
        "fmod": "tf.truncatemod",
        "clip": _broadcast("tf.clip_by_value({0}, {1}, {2})"),
        "bitwise_invert": "tf.bitwise.invert",
        "bitwise_left_shift": "tf.bitwise.left_shift",
        "bitwise_right_shift": "tf.bitwise.right_shift",
        "bitwise_count": "tf.raw_ops.PopulationCount(x={0})",
        "astype": "tf.cast({0}, {dtype})",
        "bitcast": "tf.bitcast({0}, {dtype})",
        "to_bool": "tf.raw_ops.ToBool(input={0})",
        "quantize_and_dequantize": _quantize,
        **{name: f"tf.math.reduce_{name}" for name in ("sum", "mean", "prod", "min", "max", "logsumexp")},
        "var": _moment("tf.math.reduce_variance"),
        "std": _moment("tf.math.reduce_std"),
        "argmin": _index("tf.math.argmin"),
        "argmax": _index("tf.math.argmax"),
        "vector_norm": _norm,
        "cumulative_sum": "tf.math.cumsum({0}, axis={axis})",
        "cumulative_prod": "tf.math.cumprod({0}, axis={axis})",
        "bias_add_grad": "tf.raw_ops.BiasAddGrad(out_backprop={0}, data_format={data_format})",
        "matmul": "tf.linalg.matmul",
        "batch_matmul": "tf.linalg.matmul",
        "identity_n": "tf.identity_n([{0}, {1}])",
        "prevent_gradient": "tf.raw_ops.PreventGradient(input={0})",
        "diag": "tf.linalg.tensor_diag",
        "diag_part": "tf.linalg.tensor_diag_part",
        "shape": "tf.shape({0}, out_type=tf.int64)",
        "size": "tf.size({0}, out_type=tf.int64)",
    },
    scope="TensorFlow has no {op}",
    lacks={
        **lacking(
            "only tf.experimental.numpy has it, built from other ops",
            "positive signbit cbrt exp2 log2 log10 sinc hypot logaddexp trunc",
        ),
        **lacking("only Keras has it, built from other ops", "mish hardtanh hardswish"),
    },
    stack="tf.stack",
    constant="tf.constant({value}, {like}.dtype)",
    transpose="tf.linalg.matrix_transpose({0})",
    conjugate="tf.math.conj({0})",
)
