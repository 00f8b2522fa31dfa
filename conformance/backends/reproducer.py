"""Writes a call as a few lines of Python that need only the library and NumPy."""

import ast
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent

import numpy as np

from conformance.backends import registry
from conformance.backends.call_builder import CallBuilder, argument_names
from conformance.backends.protocol import Replay, Target
from conformance.results import Check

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


def write(replay: Replay, script: Script, builder: CallBuilder, target: Target, conjugates_cotangents: bool) -> str:
    call, sources, index = replay.call, replay.sources, replay.index
    values = [*call.args, *([] if call.cotangent is None else [call.cotangent])]
    args = argument_names(len(call.args))
    inputs = [*args, "seed"][: len(sources)]
    mapped = registry.traits(target).maps_batch
    conjugate = conjugates_cotangents and call.check in (Check.GRAD, Check.GRAD2)

    lines = []
    for name, source, value in zip(inputs, sources, values, strict=True):
        if name == "seed" and conjugate and np.iscomplexobj(value):
            source = f"np.conj({source})"
        if not value.ndim:
            source = f"np.asarray({source})"
        if mapped:
            lines.append(f"{name} = {source}")
            source = f"np.stack([{name}, np.flip({name})])"
        strided = call.strided and name != "seed" and value.ndim > 0
        if strided:
            source = f"np.repeat({source}, 2, axis=-1)"
        transposed = call.transposed and name == args[0]
        if transposed:
            source += ".swapaxes(-1, -2).copy()"
        tensor = script.put(source, value.dtype.name)
        if strided:
            tensor += "[..., ::2]"
        lines.append(f"{name} = {builder.vocabulary.transpose.format(tensor) if transposed else tensor}")

    function = builder.source(call)
    several = call.op.signature.several_outputs
    lines.append(f"f = {function}[0]" if several and call.check != Check.FORWARD else f"f = {function}")

    listed = ", ".join(inputs)
    if call.check == Check.FORWARD:
        lines.append(f"got = {script.mode.format('f')}({listed})")
    else:
        i, j = args[call.wrt[0][0]], args[call.wrt[0][-1]]
        *steps, last = script.steps[call.check].format(args=", ".join(args), i=i, j=j).splitlines()
        if script.mode == "{0}":
            lines += [*steps, f"got = {last}"]
        else:
            lines += [f"def derivative({listed}):", *(f"    {step}" for step in [*steps, f"return {last}"])]
            lines.append(f"got = {script.mode.format('derivative')}({listed})")
    got = "got"
    if several and call.check == Check.FORWARD:
        got += "[0]"
    if position := (0, *index) if mapped else index:
        got += f"[{', '.join(map(str, position))}]"
    got = script.item.format(got)
    if conjugate and np.iscomplexobj(values[call.wrt[0][-1]]):
        got += ".conjugate()"
    lines.append(f"print('got ', {got})")
    if replay.want:
        lines.append(f"print('want', {replay.want!r})")
    return _with_set_up(lines, script, builder, target)


def with_argument_names(script: str, replay: Replay, names: Sequence[str]) -> str:
    """A script of `write`, with the op's own names for its arguments. Unchanged if it uses those otherwise."""
    ours = argument_names(len(replay.call.args))
    if len(names) != len(ours) or tuple(names) == ours or not all(map(_is_a_name, names)):
        return script
    renamed = dict(zip(ours, names, strict=True))
    try:
        tree = ast.parse(script)
    except SyntaxError:  # An adapter may write what it likes.
        return script
    # What comes before the first input is the library's set-up, whose functions have names of their own.
    statements = [inner for node in tree.body for inner in (node.body if isinstance(node, ast.With) else [node])]
    first = next((node for node in statements if ast.unparse(node).startswith(f"{ours[0]} = ")), None)
    uses = [
        (node.lineno - 1, node.col_offset, node.id if isinstance(node, ast.Name) else node.arg)
        for node in ast.walk(tree)
        if isinstance(node, ast.Name | ast.arg) and first and node.lineno >= first.lineno
    ]
    if ({name for _, _, name in uses} - set(ours) | {"want"}) & set(names):
        return script
    lines = script.encode().split(b"\n")
    for line, column, name in sorted((use for use in uses if use[2] in renamed), reverse=True):
        lines[line] = lines[line][:column] + renamed[name].encode() + lines[line][column + len(name) :]
    return b"\n".join(lines).decode()


def _is_a_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _with_set_up(lines: list[str], script: Script, builder: CallBuilder, target: Target) -> str:
    if script.context:
        lines = [f"with {script.context}:", *(indent(line, "    ") for line in lines)]
    variables = registry.variables(target)
    if target.device == "cpu" and not target.tf32:
        variables = {name: value for name, value in variables.items() if not _GPU_ONLY.search(name)}
    # Before the imports, which is when libraries read them.
    environment = f"import os\nos.environ.update({registry.thread_counts(target) | variables!r})"
    body = "\n".join(filter(None, [script.setup, builder.impl.loader if builder.impl else "", *lines]))
    imports = ["import ml_dtypes" if "ml_dtypes" in body else "", "import numpy as np", builder.vocabulary.imports]
    return "\n".join(filter(None, [environment, *imports, body])) + "\n"
