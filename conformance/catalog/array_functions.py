"""What each function on whole arrays takes and gives. An entry names one by its heading, or in `computes`."""

from dataclasses import dataclass

from conformance.catalog.op import Signature
from conformance.formats import Kind
from conformance.results import Params


@dataclass(frozen=True)
class ArrayFunction(Signature):
    takes: tuple[Kind, ...] = ("float",)  # for a reduction: the dtypes that it has a reference in
    keeps_shape: bool = False  # a scan, or one that normalises
    selects: bool = False  # it gives an element, or that element's index
    judged_squared: bool = False  # its error is that of its square, carried through the root

    @property
    def is_moment(self) -> bool:
        """It sums the deviations from a mean."""
        return "correction" in self.defaults


_AXES: Params = {"axis": None, "keepdims": False}
_MOMENT = _AXES | {"correction": 0}
_ANY: tuple[Kind, ...] = ("float", "int", "complex")
_ORDERED: tuple[Kind, ...] = ("float", "int")

REDUCTIONS = {
    "sum": ArrayFunction(_AXES | {"data_format": "NHWC"}, "total", takes=_ANY),
    "prod": ArrayFunction(_AXES, "total", takes=_ANY),
    "mean": ArrayFunction(_AXES, takes=("float", "complex")),
    **dict.fromkeys(("min", "max"), ArrayFunction(_AXES, takes=_ORDERED, selects=True)),
    **dict.fromkeys(("argmin", "argmax"), ArrayFunction(_AXES, "index", takes=_ORDERED, selects=True)),
    "var": ArrayFunction(_MOMENT),
    "std": ArrayFunction(_MOMENT, judged_squared=True),
    **dict.fromkeys(("vector_norm", "logsumexp", "l2_loss"), ArrayFunction(_AXES)),
    **dict.fromkeys(
        ("cumulative_sum", "cumulative_prod"),
        ArrayFunction({"axis": 0}, "running total", takes=_ORDERED, keeps_shape=True),
    ),
    **dict.fromkeys(("softmax", "log_softmax"), ArrayFunction({"axis": -1}, keeps_shape=True)),
}
_FLAGS: Params = dict.fromkeys(("transpose_a", "transpose_b", "adjoint_a", "adjoint_b"), False)
OTHER_PRODUCT = ArrayFunction(_FLAGS | {"axis": -1})
PRODUCTS = dict.fromkeys(("matmul", "batch_matmul"), ArrayFunction(_FLAGS, passing="views"))
CASTS = {
    "astype": ArrayFunction(result="chosen", passing="dtype", by_element=True),
    "bitcast": ArrayFunction(result="chosen", passing="dtype"),
    "to_bool": ArrayFunction(),
    "quantize_and_dequantize": ArrayFunction({"range": None, "round_mode": "half_to_even"}),
}
STRUCTURES = {
    **dict.fromkeys(
        ("identity", "zeros_like", "ones_like", "diag", "diag_part", "invert_permutation", "complex"), ArrayFunction()
    ),
    "squeeze": ArrayFunction({"axis": None}),
    "unstack": ArrayFunction({"axis": 0}, several_outputs=True),
    "rank": ArrayFunction(result="rank"),
    **dict.fromkeys(("shape", "size"), ArrayFunction(result="size")),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), ArrayFunction({"data_format": "NHWC"})),
}
