"""Holds the values that a device computes to NumPy's. The tests for a GPU share it."""

import itertools

import numpy as np
import scipy.special

from conformance.audit.graph.check import EVALUATIONS
from conformance.audit.graph.entry import Drawn
from conformance.audit.graph.task import GROUPS
from conformance.inputs.draws import Draws
from conformance.program.arrays.devices import functions
from conformance.program.arrays.devices.array import DeviceArray, on_host
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node

SPECIAL = {
    "f": [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.0, 750.0, -750.0, 1e300, -1e-300, 5e-324, np.inf, -np.inf, np.nan],
    "i": [0, 1, -1, 7, 2**63 - 1, -(2**63)],
    "b": [False, True],
}


def assert_functions_agree_at_special_values(device):
    """Gives those that the namespace lacks."""
    lacking = set()
    for kind, names in functions.BY_KIND.items():
        for name in names:
            if not hasattr(device.xp, name) and name in ("exp2", "erf", "erfc"):
                lacking.add(name)
                continue
            ufunc = getattr(np, name, None) or getattr(scipy.special, name)
            operands = np.array(list(itertools.product(SPECIAL[kind], repeat=ufunc.nin))).T
            with np.errstate(all="ignore"):
                got, want = ufunc(*(DeviceArray(device, device.upload(x)) for x in operands)), ufunc(*operands)
            np.testing.assert_allclose(on_host(got), want, rtol=1e-14, atol=1e-320, strict=True, err_msg=name)
    assert device.is_trusted
    return lacking


def assert_records_agree(device, monkeypatch):
    """On the entries of the audit, which has every operation. Gives those that were computed on the device."""
    computed, compute = set(), Node.compute

    def noting(node, *given):
        if isinstance(value := compute(node, *given), DeviceArray):
            computed.add(node.op)
        return value

    monkeypatch.setattr(Node, "compute", noting)
    for entry in itertools.chain(*GROUPS.values()):
        for kind in sorted({"float", "int"}.intersection(entry.kinds)):
            values = [
                x.draw(Draws(0, at), kind, 8) if isinstance(x, Drawn) else x for at, x in enumerate(entry.arguments)
            ]
            inputs = {EVALUATIONS[0].input_for(x): x for x in values}
            program = Program([entry.build(*inputs)])
            (got,), (want,) = program.run(inputs, real=device), program.run(inputs)
            np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-13, strict=True, err_msg=entry.name)
            assert device.is_trusted, entry.name
    return computed
