"""Writes a call as a few lines of Python that need only the library and NumPy."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from textwrap import indent
from typing import TYPE_CHECKING

import numpy as np

from conformance.backends import registry
from conformance.backends.protocol import Call, Replay
from conformance.backends.speller import argument_names
from conformance.backends.spelling import SEVERAL_OUTPUTS
from conformance.formats import modules_for

if TYPE_CHECKING:
    from conformance.backends.base import Backend

_GPU_ONLY = re.compile("TF32|MPS|TRITON")


@dataclass(frozen=True)
class Script:
    """A library's part of a reproducer.

    In `steps`, `f` is the op, `{args}` its arguments, `{i}` and `{j}` those that are differentiated, and
    `seed` the cotangent or tangent. The last line is an expression. `mode` wraps a function of those lines.
    """

    put: Callable[[str, str], str]  # (source of a NumPy array, its dtype) -> source of the library's array
    steps: Mapping[str, str] = field(default_factory=dict)  # by check, but for forward
    item: str = "{0}.item()"
    setup: str = ""
    mode: str = "{0}"
    context: str = ""  # a context manager to compute in


def write(backend: "Backend", script: Script, replay: Replay) -> str:
    sources = [*replay.args, *([replay.seed] if replay.seed else [])]
    with np.errstate(all="ignore"):
        values = [np.asarray(eval(source, modules_for(source))) for source in sources]
    args = argument_names(len(replay.args))
    inputs = [*args, "seed"][: len(sources)]
    mapped = backend.target.mode == "vmap"
    conjugate = backend.conjugates_cotangents and replay.check in ("grad", "grad2")

    lines = []
    for name, source, value in zip(inputs, sources, values, strict=True):
        if name == "seed" and conjugate and np.iscomplexobj(value):
            source = f"np.conj({source})"
        if not value.ndim:
            source = f"np.asarray({source})"
        if mapped:
            lines.append(f"{name} = {source}")
            source = f"np.stack([{name}, np.flip({name})])"
        strided = replay.strided and name != "seed" and value.ndim > 0
        if strided:
            source = f"np.repeat({source}, 2, axis=-1)"
        transposed = replay.transposed and name == args[0]
        tensor = script.put(source + ".swapaxes(-1, -2).copy()" * transposed, value.dtype.name) + "[..., ::2]" * strided
        lines.append(f"{name} = {backend.vocabulary.transpose.format(tensor) if transposed else tensor}")

    function = backend.speller.source(Call(replay.op, tuple(values[: len(args)]), replay.params))
    several = replay.op.name in SEVERAL_OUTPUTS
    index = replay.index
    lines.append(f"f = {function}{'[0]' * (several and replay.check != 'forward')}")

    listed = ", ".join(inputs)
    if replay.check == "forward":
        lines.append(f"got = {script.mode.format('f')}({listed})")
    else:
        i, j = args[replay.wrt[0]], args[replay.wrt[-1]]
        *steps, last = script.steps[replay.check].format(args=", ".join(args), i=i, j=j).splitlines()
        if script.mode == "{0}":
            lines += [*steps, f"got = {last}"]
        else:
            lines += [f"def derivative({listed}):", *(f"    {step}" for step in [*steps, f"return {last}"])]
            lines.append(f"got = {script.mode.format('derivative')}({listed})")
    got = "got"
    if several and replay.check == "forward":
        got += f"[{replay.output}]"
    if position := (0,) * mapped + index:
        got += f"[{', '.join(map(str, position))}]"
    got = script.item.format(got)
    if conjugate and np.iscomplexobj(values[replay.wrt[-1]]):
        got += ".conjugate()"
    lines.append(f"print('got ', {got})")
    if replay.want:
        lines.append(f"print('want', {replay.want!r})")
    return _program(backend, script, lines)


def _program(backend: "Backend", script: Script, lines: list[str]) -> str:
    if script.context:
        lines = [f"with {script.context}:", *(indent(line, "    ") for line in lines)]
    variables = registry.variables(backend.target)
    if backend.target.device == "cpu" and not backend.target.tf32:
        variables = {name: value for name, value in variables.items() if not _GPU_ONLY.search(name)}
    # Before the imports, which is when libraries read them.
    environment = f"import os\nos.environ.update({variables!r})" if variables else ""
    body = "\n".join(filter(None, [script.setup, backend.impl.loader if backend.impl else "", *lines]))
    imports = ["import ml_dtypes" * ("ml_dtypes" in body), "import numpy as np", backend.vocabulary.imports]
    return "\n".join(filter(None, [environment, *imports, body])) + "\n"
