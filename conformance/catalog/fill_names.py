"""The kinds of array that a table can ask for. `inputs` makes them, and docs/reference/op-tables.md lists them."""

from typing import Literal, get_args

# These fill each lane of any float array.
LaneFill = Literal[
    "uniform", "positive", "negative", "cancelling", "large mean", "negative mean", "spread", "wide",
    "dominant", "one huge", "huge", "tiny", "large", "small", "extremes", "subnormal", "ties", "zeros",
    "ones", "tenths", "near one", "factors", "some zeros", "nan first", "nan last", "infinities", "masked",
    "peaked", "greatest last", "least last", "padded", "zero and nan",
    "weights", "offset", "flat rows", "near eps", "near zero", "confident", "rising", "grid", "scales",
    "probabilities", "zeros and ones", "nan rows", "padded with lowest",
]  # fmt: skip
MATRIX_FILLS = ("well conditioned", "definite", "indefinite", "graded", "singular", "skew")
DISCRETE_FILLS = ("indices", "one index", "ignored", "group sizes", "mask", "empty rows")
FILL_NAMES = (*get_args(LaneFill), *MATRIX_FILLS, *DISCRETE_FILLS)
