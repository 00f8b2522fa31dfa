"""Reads the C type of a function that works on arrays, such as `void (const float*, float*, size_t)`."""

import re
from dataclasses import dataclass
from typing import Literal

from conformance.errors import UsageError

EXAMPLE = "void (const float*, float*, size_t)"
_ELEMENTS = {
    "float": "float32",
    "double": "float64",
    **dict.fromkeys(("_Float16", "__fp16", "float16_t", "half"), "float16"),
    **dict.fromkeys(("__bf16", "bfloat16_t"), "bfloat16"),
}
# A length is never negative, so only its width matters.
_LENGTHS = {
    "int": "c_int",
    "long": "c_long",
    "long long": "c_longlong",
    **dict.fromkeys(("size_t", "ssize_t", "ptrdiff_t", "intptr_t", "uintptr_t"), "c_size_t"),
    **dict.fromkeys(("int32_t", "uint32_t"), "c_int32"),
    **dict.fromkeys(("int64_t", "uint64_t"), "c_int64"),
}
_QUALIFIERS = ("const", "volatile", "restrict", "__restrict", "__restrict__")
_FUNCTION = re.compile(r"\s*(\w+)(?:\s+\w+)?\s*\(([\w\s*,:\[\]]*)\)[\s;]*")
_MAX_CHARACTERS = 500


@dataclass(frozen=True)
class Parameter:
    role: Literal["input", "output", "length", "length by address"]
    type: str  # a dtype, or for a length the name of a type of `ctypes`


@dataclass(frozen=True)
class ArraySignature:
    parameters: tuple[Parameter, ...]

    @property
    def dtype(self) -> str:
        return next(parameter.type for parameter in self.parameters if parameter.role == "output")

    @property
    def inputs(self) -> int:
        return sum(parameter.role == "input" for parameter in self.parameters)


def read_signature(text: str) -> ArraySignature:
    def refuse(why: str) -> UsageError:
        return UsageError(f'--signature {text[:100]!r}: {why}; an example is "{EXAMPLE}"')

    if len(text) > _MAX_CHARACTERS or not (function := _FUNCTION.fullmatch(text)):
        raise refuse("this is not the type of a C function")
    if function[1] in _ELEMENTS:
        raise refuse("a function that returns its result needs no signature, which is for those that fill an array")
    if function[1] != "void" and function[1] not in _LENGTHS:
        raise refuse("the function must return void, or an integer status, which is ignored")
    parameters = []
    for part in function[2].split(","):
        if not (parameter := _parameter(part)):
            known = ", ".join(_ELEMENTS)
            raise refuse(f"{part.strip()!r} is neither an integer length nor a pointer to one of {known}")
        parameters.append(parameter)
    roles = [parameter.role.partition(" ")[0] for parameter in parameters]
    if roles.count("input") not in (1, 2) or roles.count("output") != 1:
        raise refuse("give one or two inputs, marked const, and one output, not marked")
    if roles.count("length") != 1:
        raise refuse("give one length, which counts elements")
    if len({parameter.type for parameter in parameters if parameter.role in ("input", "output")}) > 1:
        raise refuse("the inputs and the output must have one type")
    return ArraySignature(tuple(parameters))


def _parameter(text: str) -> Parameter | None:
    target, *pointers = re.split(r"\*|\[[^\]]*\]", text.replace("std::", ""))
    words = [word for word in target.split() if word not in _QUALIFIERS]
    if len(pointers) > 1 or not words:
        return None
    # The parameter's name may stand last.
    if "*" not in text and len(words) > 1 and words[-1] not in (*_ELEMENTS, *_LENGTHS, "short", "char"):
        words.pop()
    name = " ".join(word for word in words if word not in ("signed", "unsigned")).replace("long int", "long") or "int"
    if name in _LENGTHS:
        return Parameter("length by address" if pointers else "length", _LENGTHS[name])
    if name in _ELEMENTS and pointers:
        return Parameter("input" if "const" in target.split() else "output", _ELEMENTS[name])
    return None
