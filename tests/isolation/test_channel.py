"""Arrays cross a channel with every bit, whichever way they travel."""

from multiprocessing import Pipe

import ml_dtypes
import numpy as np
import pytest

from conformance.isolation.channel import Channel


@pytest.mark.parametrize(("value", "dtype"), [(-0.0, np.float32), (0.1, ml_dtypes.bfloat16), (-0j, np.complex64)])
def test_a_repeated_value_travels_alone_and_arrives_as_an_array_of_its_own(value, dtype):
    sender, receiver = (Channel(end, None) for end in Pipe())
    # The whole array would fill the pipe, which nothing reads yet.
    sender.send(np.broadcast_to(np.array(value, dtype), (500_000, 2)))
    got, want = receiver.receive(), np.full((500_000, 2), value, dtype)
    assert (got.dtype, got.strides, got.flags.writeable) == (want.dtype, want.strides, True)
    assert got.tobytes() == want.tobytes()
