"""Laying points out."""

import numpy as np
import pytest

from conformance.inputs.layouts import resized


@pytest.mark.parametrize("count", [0, 1, 5, 12, 40])
@pytest.mark.parametrize("shape", [(), (0,), (12,), (3, 4), (2, 0)])
def test_resized_is_numpys_resize(count, shape):
    values = np.arange(count, dtype=np.float16)
    found, wanted = resized(values, shape), np.resize(values, shape)
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert not np.shares_memory(found, values)
