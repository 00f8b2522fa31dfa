"""Tells a library's "I do not offer this" from a fault, by the exception's type and message."""

import re
from dataclasses import dataclass

# The name of an exception's class or of one of its bases -> a regular expression for its message.
Patterns = dict[str, str]
# TensorFlow opens a graph's errors with the stack that built the node; PyTorch adds hints on logging.
_STACK = re.compile(r'^(\s*File ".*|Graph execution error:|Detected at node .*|Set TORCHDYNAMO_VERBOSE.*)$', re.M)


@dataclass(frozen=True)
class Refusals:
    calls: Patterns  # no kernel for this dtype or these parameters; a finding if the user's code raises it
    modes: Patterns | None = None  # the mode cannot run this op
    derivatives: Patterns | None = None  # no rule for this derivative


def matches(patterns: Patterns | None, error: BaseException) -> bool:
    known = patterns or {}
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return any(re.search(known[kind], _text(error)) for kind in kinds if kind in known)


def gist(patterns: Patterns | None, error: BaseException) -> str:
    """The line that matched: compilers put pages of context around it."""
    lines = _text(error).splitlines()
    marks = [mark for mark in (patterns or {}).values() if mark]
    line = next((line for line in lines if any(re.search(mark, line) for mark in marks)), None)
    return _tidy(line or _text(error))[:240] or type(error).__name__


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {_tidy(_text(error))}"[:600].removesuffix(": ")


def _text(error: BaseException) -> str:
    try:
        # A lone surrogate, as from an undecodable file name, cannot be saved as UTF-8.
        return _STACK.sub("", str(error)).encode(errors="backslashreplace").decode()
    except Exception:
        return ""


def _tidy(text: str) -> str:
    """Without the serial numbers and addresses that would make two runs differ."""
    text = re.sub(r"\{\{function_node [^}]*\}\}|\[Op:[^\]]*\].*| at 0x[0-9a-f]+", "", text)
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : (/onnxruntime_src.*?\) (?=[A-Z]))?", "", text)
    return " ".join(re.sub(r"(__inference\w*?)_\d+\w*", r"\1", text).split())
