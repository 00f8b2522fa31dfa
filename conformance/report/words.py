"""Plain words for our own terms. Results and baselines store the terms, so they are only put this way when shown."""

import re

from conformance.judge.ordinary import LEAST, MOST
from conformance.report.text import amount
from conformance.results import MOVED

MEANINGS = {
    "pass": "no finding, or only tolerated ones",
    "fail": "a finding that neither the baseline nor the profile accepts",
    "known": "a real fault that is already listed, so it does not fail the run",
    "unreviewed": "a fault that is not listed, but may not be new; it fails only under --strict",
    "tolerated": "a departure that the profile accepts, such as flushing tiny values to zero",
    "unsupported": "the code does not offer this case, so nothing was judged",
    "error": "the case could not be judged",
    "wrong": (
        "off by over 0.1% (1% in float16, 3% in bfloat16) plus 1e-5, or a false NaN or infinity, or a call that failed"
    ),
    "inaccurate": "over its budget, but not by enough to be wrong",
    "minor": "a detail that seldom matters, such as the sign of a zero",
    "ULP": "the gap between two neighbouring values of the dtype; correct rounding is within half of one",
    "budget": "the largest error that passes",
    "ordinary": f"zero and magnitudes from {amount(LEAST)} to {MOST:g}, in contiguous arrays that need no broadcasting",
}

_BUDGETS = (
    (r"(\S+ ULP) scaled by the condition number", r"\1, plus the effect of rounding the inputs"),
    (r"\(\S+ \+ sqrt\(n\)\) eps of the terms' magnitudes", "it grows with the number and the size of the terms"),
    (r"sound formulas score up to \S+\d", "about twice what careful formulas need"),
    (r"sound special functions score up to \S+\d", "about twice what careful special functions need"),
    (r"rounding errors that add up like a random walk", "each addition may round up or down"),
    (r"the result is representable", "the exact result fits the dtype"),
    (r"its zeros? (is|are) representable", "cancellation near a zero can be avoided"),
    (r"the commonest OpenCL limit", "the usual limit in the OpenCL standard"),
    (r"(^|: )OpenCL$", r"\1the limit in the OpenCL standard"),
    (r"by norm$", "both parts are judged together"),
    (r"^on average, for a sound kernel$", "on average, for a correct kernel"),
)

# The names of generated arrays.
_CONTENTS = {
    "uniform": "random values from -1 to 1",
    "positive": "random values from 0 to 1",
    "negative": "random values from -1 to 0",
    "cancelling": "large values that nearly cancel",
    "large mean": "values close together around a large mean",
    "negative mean": "values close to -1000",
    "spread": "random values from -20 to 20",
    "wide": "values of many magnitudes",
    "dominant": "one value that is far larger than the others",
    "one huge": "one value whose square overflows",
    "huge": "values whose squares overflow",
    "tiny": "values whose squares underflow",
    "large": "very large values",
    "small": "very small values",
    "huge by tiny": "huge values times tiny ones",
    "extremes": "values near the dtype's largest",
    "subnormal": "subnormal values",
    "ties": "many equal values",
    "peaked": "one zero among values from -42 to -2",
    "greatest last": "random values with the greatest at the end",
    "least last": "random values with the least at the end",
    "zeros": "all zeros",
    "ones": "all ones",
    "tenths": "copies of 0.1",
    "near one": "values close to 1 or -1",
    "factors": "factors of many magnitudes",
    "some zeros": "values close to 1 or -1, and a few zeros",
    "nan": "values with a NaN in the left operand",
    "nan right": "values with a NaN in the right operand",
    "nan first": "values that begin with a NaN",
    "nan last": "values that end in a NaN",
    "infinities": "values among infinities",
    "masked": "values of which about half are -inf",
    "padded": "values padded with a long run of -inf",
    "padded with lowest": "values padded with a long run of the dtype's lowest value",
    "zero and nan": "values with both a zero and a NaN",
    "uneven mean": "values close together around a large mean that is no power of two",
    "offset": "values close together around a large mean",
    "flat rows": "rows of zeros, constant rows and random rows",
    "near eps": "values whose squares are near 1e-5",
    "near zero": "values near 1e-12",
    "confident": "random values from -200 to 200",
    "rising": "values that rise by 300 along each row",
    "grid": "multiples of 1/16",
    "scales": "positive values from 1/16 to 2",
    "weights": "values from 0.5 to 1.5, of either sign",
    "probabilities": "rows of probabilities, most of them 0",
    "zeros and ones": "random zeros and ones",
    "nan rows": "values with whole rows of NaN",
    "well conditioned": "well-conditioned matrices",
    "definite": "positive definite matrices",
    "indefinite": "matrices that are not positive definite",
    "graded": "matrices with a large condition number",
    "singular": "singular matrices",
    "skew": "skew-symmetric matrices of many norms",
    "one index": "the same index throughout",
    "ignored": "labels of which a third are to be ignored",
    "empty rows": "a mask that hides some rows wholly",
    "any bits": "random bit patterns",
    "limits": "the dtype's least and greatest values",
}
# The two halves of a label, such as "ordinary, tall".
VALUES = {
    "ordinary": "ordinary values",
    "all values": "values of every kind",
    "cancelling": "values that nearly cancel",
    "large mean": "values with a large mean",
    "mixed magnitudes": "values of mixed magnitudes",
    "huge": "huge values",
    "tiny": "tiny values",
    "non-finite": "NaN or infinities",
    "ill-conditioned": "ill-conditioned matrices",
    "singular": "singular matrices",
    "empty rows": "wholly masked rows",
}
_SHAPES = {
    "short": "in a small array",
    "rows": "along rows",
    "columns": "along columns",
    "long": "along a long axis",
    "vector": "along rows that are longer than a vector register",
    "long rows": "along long rows",
    "fused transpose": "in an array that the same compiled function has just transposed",
    "tall": "in very long columns",
    "short NCHW": "in a small NCHW batch",
    "tall NCHW": "in a large NCHW batch",
    "axes": "over chosen axes",
    "scalar": "in an array with no axis",
    "empty": "in an empty array",
    "past 2^24": "in over 2^24 elements",
    "odd": "in arrays of odd sizes",
    "blocked": "in matrices large enough to be split into blocks",
}
_LAYOUTS = {
    "vector": "a contiguous array",
    "short": "an array too short for vector instructions",
    "odd": "an array of odd length",
    "strided": "a view of every other element",
    "transposed": "a transposed matrix",
    "channels last": "an image that is stored with its channels last",
    "0-d": "an array with no axis",
    "empty": "an empty array",
    "scalar-operand": "one operand with no axis, broadcast over the other",
    "broadcast": "a column, broadcast as the last operand",
    "broadcast-first": "a column, broadcast as the first operand",
    "broadcast-row": "a row, broadcast as the last operand",
    "broadcast-row-first": "a row, broadcast as the first operand",
    "broadcast-0-d": "a single value, broadcast as the last operand",
    "broadcast-0-d-first": "a single value, broadcast as the first operand",
}


def budget_source(why: str) -> str:
    for pattern, words in _BUDGETS:
        why = re.sub(pattern, words, why)
    return why


def contents(generator: str) -> str:
    name, moved, _ = generator.partition(MOVED)
    return _CONTENTS.get(name, name) + moved


def layout(name: str) -> str:
    return _LAYOUTS.get(name, f"layout {name}")


def region_part(part: str) -> str:
    """A label in words. A box of the grid, and a label that is not ours, stay as they are."""
    if own := re.fullmatch(r"(?:(\w+) )?(\d+(?:x\d+)*) layout", part):
        return f"{layout(own[1] or 'vector')}, in the shape [{own[2].replace('x', ', ')}]"
    if part.endswith(" layout"):
        return _LAYOUTS.get(part.removesuffix(" layout"), part)
    values, _, shape = part.partition(", ")
    if shape in _SHAPES:
        return f"{VALUES.get(values, values)} {_SHAPES[shape]}"
    return f"{VALUES[values]}, {shape}" if shape and values in VALUES else part
