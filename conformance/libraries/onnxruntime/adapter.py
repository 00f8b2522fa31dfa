"""ONNX Runtime's CPU provider. Each op is a model of one node, which takes and gives NumPy's arrays."""

import inspect
from collections.abc import Callable
from dataclasses import replace

import onnx
import onnxruntime

from conformance.backends import cpu
from conformance.backends.refusals import Refusals
from conformance.backends.spelling import Site, Spelling, Unsupported, Vocabulary, lacking, product
from conformance.formats import FORMATS, format_of
from conformance.libraries.numpy.adapter import NumPy
from conformance.libraries.onnxruntime import node
from conformance.libraries.onnxruntime.array_spellings import SPELLINGS

_OPERATORS = {
    **{
        name: name.title().replace("_", "")
        for name in """abs sign ceil floor round reciprocal sqrt exp log sin cos tan
        asin acos atan sinh cosh tanh asinh acosh atanh sigmoid relu elu selu softplus
        softsign mish gelu erf add pow equal less greater where bitwise_and bitwise_or
        bitwise_xor identity shape size""".split()  # noqa: SIM905
    },
    "negative": "Neg",
    "rint": "Round",
    "isinf": "IsInf",
    "isnan": "IsNaN",
    "hardswish": "HardSwish",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "bitwise_invert": "BitwiseNot",
    **{f"logical_{name}": name.title() for name in ("not", "and", "or", "xor")},
}
_REDUCTIONS = {
    **{name: f"Reduce{name.title()}" for name in ("sum", "mean", "prod", "min", "max")},
    "vector_norm": "ReduceL2",
    "logsumexp": "ReduceLogSumExp",
}


def _node(operator: str, more: str = "") -> Callable[[Site], str]:
    return lambda site: f"node({operator!r}, {', '.join(site.args)}{site.fill(more) if '{' in more else more})"


def _recent(operator: str, more: str = "") -> Callable[[Site], str]:
    """An operator that is younger than the usual operator set."""

    def spell(site: Site) -> str:
        known = onnx.defs.get_all_schemas_with_history()
        versions = [schema.since_version for schema in known if schema.name == operator and not schema.domain]
        if not versions:
            raise Unsupported(f"onnx {onnx.__version__} has no {operator}")
        return _node(operator, f"{more}, opset={min(versions)}")(site)

    return spell


def _reduction(operator: str) -> Spelling:
    def spell(site: Site) -> str:
        if site.given.get("ord", 1) != 1:
            raise Unsupported("ONNX has norms of the orders 1 and 2")
        axes = "" if site["axis"] is None else f", np.array({list(site.axes)}, np.int64)"
        chosen = "ReduceL1" if "ord" in site.given else operator
        return f"node({chosen!r}, {site.args[0]}{axes}, keepdims={int(site['keepdims'])})"

    return spell


def _index(operator: str) -> Spelling:
    def spell(site: Site) -> str:
        if site["axis"] is not None:
            return f"node({operator!r}, {site.args[0]}, axis={site['axis']}, keepdims={int(site['keepdims'])})"
        flat = f"node({operator!r}, {site.args[0]}.ravel(), keepdims=0)"
        return f"{flat}.reshape({site.kept_shape})" if site["keepdims"] else flat

    return spell


def _swiglu(site: Site) -> str:
    """The operator does not broadcast."""
    if len({array.shape for array in site.arrays}) > 1:
        site = replace(site, args=(f"*map(np.array, np.broadcast_arrays({', '.join(site.args)}))",))
    return _recent("SwiGLU")(site)


def _remainder(site: Site) -> str:
    if format_of(site.arrays[0].dtype).inexact:
        raise Unsupported("on floats, Mod takes the dividend's sign")
    return site.fill("node('Mod', {0}, {1})")


def _conversion(operator: str) -> Spelling:
    def spell(site: Site) -> str:
        source, target = format_of(site.arrays[0].dtype), FORMATS[site["dtype"]]
        site.dtype_source(target.name)  # raises for one that the runtime lacks
        to = f", to={onnx.helper.np_dtype_to_tensor_dtype(target.dtype)}"
        if operator == "Cast":
            return f"node('Cast', {site.args[0]}{to})"
        if source.bits != target.bits:
            raise Unsupported("BitCast keeps the width")
        return _recent(operator, to)(site)

    return spell


def _matmul(site: Site) -> str:
    flags = [int(site["transpose_a"]), int(site["transpose_b"])]
    if not any(flags):
        return site.fill("node('MatMul', {0}, {1})")
    return site.fill(f"node('Gemm', {{0}}, {{1}}, transA={flags[0]}, transB={flags[1]})")


def _blocks(operator: str) -> Spelling:
    def spell(site: Site) -> str:
        if site["data_format"] != "NCHW":
            raise Unsupported(f"{operator} takes only NCHW")
        return f"node({operator!r}, {site.args[0]}, blocksize={site['block_size']})"

    return spell


VOCABULARY = Vocabulary(
    imports=inspect.getsource(node).partition("\n\n")[2].replace("import numpy as np\n", ""),
    namespaces=(),
    spellings={
        **SPELLINGS,
        **{name: _node(operator) for name, operator in _OPERATORS.items()},
        **{name: _reduction(operator) for name, operator in _REDUCTIONS.items()},
        "expm1": _recent("Expm1"),
        "log1p": _recent("Log1p"),
        "silu": _recent("Swish"),
        "swiglu": _swiglu,
        "leaky_relu": _node("LeakyRelu", ", alpha=0.01"),
        "gelu_tanh": _node("Gelu", ", approximate='tanh'"),
        "relu6": _node("Clip", ", *np.array([0, 6], {0}.dtype)"),
        "hardtanh": _node("Clip", ", *np.array([-1, 1], {0}.dtype)"),
        "remainder": _remainder,
        "fmod": _node("Mod", ", fmod=1"),
        "bitwise_left_shift": _node("BitShift", ", direction='LEFT'"),
        "bitwise_right_shift": _node("BitShift", ", direction='RIGHT'"),
        "astype": _conversion("Cast"),
        "bitcast": _conversion("BitCast"),
        "argmin": _index("ArgMin"),
        "argmax": _index("ArgMax"),
        "softmax": _node("Softmax", ", axis={axis}"),
        "log_softmax": _node("LogSoftmax", ", axis={axis}"),
        "cumulative_sum": _node("CumSum", ", np.int64({axis})"),
        "cumulative_prod": _recent("CumProd", ", np.int64({axis})"),
        "matmul": _matmul,
        "batch_matmul": product("(lambda a, b: node('MatMul', a, b))"),
        "squeeze": _node("Squeeze", ", np.array({axis}, np.int64, ndmin=1)"),
        "depth_to_space": _blocks("DepthToSpace"),
        "space_to_depth": _blocks("SpaceToDepth"),
    },
    scope="ONNX has no {op}",
    lacks={
        "clip": "Clip takes only scalar bounds; relu6 and hardtanh run it",
        **lacking("ONNX has it only in a later opset than the one that is checked", "grouped_matmul logcumsumexp"),
    },
)


class OnnxRuntime(NumPy):
    vocabulary = VOCABULARY
    integer_results = {}
    refusals = Refusals(
        {
            "InvalidGraph": r"Type Error: Type 'tensor|No Op registered for",
            "RuntimeException": "data type is not supported",
            "NotImplemented": "Could not find an implementation|Failed to find kernel",
            "Fail": "Opset .* is under development|Current official support for domain",
        }
    )

    def configure(self) -> None:
        super().configure()
        self.mutable = True
        onnxruntime.set_default_logger_severity(4)

    def version(self) -> str:
        return str(onnxruntime.__version__)

    def cpu_path(self) -> str:
        return cpu.hardware()

    def dtype_source(self, name: str) -> str:
        if FORMATS[name].kind == "complex" or name in ("float4_e2m1fn", "float8_e4m3b11fnuz"):
            raise Unsupported(f"ONNX Runtime takes no array of {name}")
        return super().dtype_source(name)
