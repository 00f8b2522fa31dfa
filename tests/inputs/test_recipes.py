"""A reproducer's text gives the very input that was judged."""

import ml_dtypes
import numpy as np
import pytest

from conformance.formats import FORMATS
from conformance.inputs import fills
from conformance.inputs.recipes import literal


def from_text(recipe):
    with np.errstate(all="ignore"):
        return np.asarray(eval(recipe.source, {"np": np, "ml_dtypes": ml_dtypes}))


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "complex64", "int8"])
def test_a_literal_is_its_array(dtype):
    array = FORMATS[dtype].array([[1, -3], [0, 7]] if dtype == "int8" else [[0.1, -0.0], [np.inf, 1e-40]])
    assert from_text(literal(array)).tobytes() == literal(array).build().tobytes() == array.tobytes()


@pytest.mark.parametrize("name", [*fills.FILLS, *fills.INTEGER_FILLS])
def test_a_fills_text_gives_its_bits(name):
    for dtype in ["int8", "uint64"] if name in fills.INTEGER_FILLS else ["bfloat16", "float64", "complex64"]:
        recipe = fills.shaped(name, FORMATS[dtype], (2, 3, 17), "key")
        assert recipe.build().dtype == FORMATS[dtype].dtype
        assert from_text(recipe).tobytes() == recipe.build().tobytes()
