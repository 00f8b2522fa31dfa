"""What each product, cast and structure op takes and gives. An entry names one by its heading, or in `computes`."""

from conformance.catalog.op import Signature
from conformance.results import Params

_FLAGS: Params = dict.fromkeys(("transpose_a", "transpose_b", "adjoint_a", "adjoint_b"), False)
OTHER_PRODUCT = Signature(_FLAGS | {"axis": -1})
PRODUCTS = dict.fromkeys(("matmul", "batch_matmul"), Signature(_FLAGS, passing="views"))
CASTS = {
    "astype": Signature(result="chosen", passing="dtype", by_element=True),
    "bitcast": Signature(result="chosen", passing="dtype"),
    "to_bool": Signature(),
    "quantize_and_dequantize": Signature({"range": None, "round_mode": "half_to_even"}),
}
STRUCTURES = {
    **dict.fromkeys(
        ("identity", "zeros_like", "ones_like", "diag", "diag_part", "invert_permutation", "complex"), Signature()
    ),
    "squeeze": Signature({"axis": None}),
    "unstack": Signature({"axis": 0}, several_outputs=True),
    "rank": Signature(result="rank"),
    **dict.fromkeys(("shape", "size"), Signature(result="size")),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), Signature({"data_format": "NHWC"})),
}
