"""Graphs of whole arrays with their gradients, and inputs for them."""

import numpy as np

from conformance.formats import FORMATS
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.node import apply, cast, in_order, placeholder
from conformance.program.arrays.reverse import pull_back

BFLOAT16, FLOAT32 = FORMATS["bfloat16"], FORMATS["float32"]


def variable(*shape, fmt=FLOAT32):
    return placeholder(shape, fmt, differentiated=True)


def with_gradients(output):
    """The output and its gradient for each variable, and random inputs."""
    wrt = [node for node in in_order([output]) if node.op == "input" and node.has_gradient]
    outputs = [output, *filter(None, pull_back([(output, placeholder(output.shape, output.fmt))], wrt))]
    generator, given = np.random.default_rng(0), (node for node in in_order(outputs) if node.op == "input")
    return outputs, {node: node.fmt.array(generator.standard_normal(node.shape)) for node in given}


def softmax(x):
    powers = apply("exp", formulas.less_peak(x, [x.ndim - 1]))
    return powers / reducing.reduce("sum", powers, [x.ndim - 1])


def attention(q, k, v, change=lambda scores: scores):
    """As PyTorch's products make it: with the batch and the heads in one axis."""
    *lead, length, width = q.shape
    q, k, v = (moving.reshape(x, (x.size // (length * width), length, width)) for x in (q, k, v))
    scores = moving.reshape(reducing.matmul(q, moving.transpose(k, (0, 2, 1))), (*lead, length, length))
    wide = cast(scores * width**-0.5, FLOAT32) if q.fmt.narrow else scores * width**-0.5
    weights = moving.reshape(cast(softmax(change(wide)), q.fmt), (q.shape[0], length, length))
    return moving.reshape(reducing.matmul(weights, v), (*lead, length, width))


def heads(*shape, fmt=FLOAT32):
    return [variable(*shape, fmt=fmt) for _ in range(3)]
