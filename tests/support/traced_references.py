"""What the tests of the JAX and NumPy tracers share."""

import inspect
import linecache
import re

import pytest

import conformance
from conformance.errors import UsageError
from conformance.program.arrays.node import in_order


def cases(table, slow=False):
    return [pytest.param(function, id=name, marks=[pytest.mark.slow] * slow) for name, function in table.items()]


def arguments_for(function, arrays):
    """Each parameter's name says which of the arrays it takes."""
    return tuple(arrays[name] for name in inspect.signature(function).parameters)


def statuses(kernel, reference, args, kwargs=None, *, vary=(), **options):
    return {result.status for result in conformance.compare(kernel, reference, args, kwargs, vary=vary, **options)}


def refused_line(reference, args, reason, **options):
    """The code on the line that the refusal names."""
    with pytest.raises(UsageError, match=reason) as refusal:
        conformance.compare(reference, reference, args, vary=(), **options)
    file, line = re.match(r"the reference cannot be traced: (.+?):(\d+): ", str(refusal.value)).groups()
    return linecache.getline(file, int(line)).strip()


def lines_of(trace, op):
    """The code on the line of each node with this operation."""
    sources = [node.source for node in in_order(trace.outputs.values()) if node.op == op]
    return [linecache.getline(source.file, source.line).strip() for source in sources]
