"""Small calls of real backends, and the running of their reproducers."""

import ast
import json
import subprocess
import sys
from functools import cache

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

from conformance.backends import registry
from conformance.backends.protocol import Call, Replay
from conformance.catalog.tables import load_catalog
from conformance.runner.plan import op_name, plan
from conformance.runner.request import Options, resolve

catalog = cache(lambda: load_catalog([]))

_RUN_SCRIPTS = """
import contextlib, io, json, sys
sys.modules["conformance"] = None
printed = []
for script in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(script, {})
    printed.append(output.getvalue().split()[1])
print(json.dumps(printed))
"""


def if_installed(specs):
    absent = {spec for spec in specs if not registry.installed(spec.partition(":")[0])}
    return [pytest.param(s, marks=pytest.mark.skipif(s in absent, reason="not installed")) for s in specs]


def name_of(op):
    return op_name(catalog().find(op), catalog())


def call(op, *args, check="forward", wrt=(0,), cotangent=None, **options):
    wrts = () if check == "forward" else (wrt * (2 if check == "grad2" and len(wrt) == 1 else 1),)
    return Call(name_of(op), tuple(map(np.asarray, args)), check=check, wrt=wrts, cotangent=cotangent, **options)


def replay(op, *sources, index, check="forward", wrt=(0,)):
    """For a derivative, the last source is the cotangent's."""
    arrays = [eval(source) for source in sources]
    cotangent = None if check == "forward" else arrays.pop()
    return Replay(call(op, *arrays, check=check, wrt=wrt, cotangent=cotangent), sources, index)


def results(executor, **options):
    """The results of a selection, by "op dtype check", as `conformance run` finds them."""
    request = resolve(Options(**options))
    cases = plan(request.selection, request.catalog)
    executor.prepare(cases)
    return {f"{case.op.name} {case.fmt.name} {case.check}": executor.run(case) for case in cases}


def failing(result):
    return [finding for finding in result.findings if not finding.tolerated]


def reproduced(scripts, folder=None):
    """What each script prints as `got`, in a process that cannot import this project."""
    done = subprocess.run(
        [sys.executable, "-c", _RUN_SCRIPTS],
        input=json.dumps(scripts),
        capture_output=True,
        text=True,
        cwd=folder,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    texts = json.loads(done.stdout.splitlines()[-1])
    return [ast.literal_eval(text) if text in ("True", "False") else complex(text) for text in texts]


def same_number(one, other):
    """Signs of zeros count, and a NaN equals a NaN."""
    return repr(complex(one)) == repr(complex(other))
