"""Turns an op into the source text of a function, and that text into the function."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from conformance.backends import writing
from conformance.backends.protocol import Call, OpName, Step
from conformance.backends.spelling import OPERATORS, Site, Spelling, Unsupported, Vocabulary, is_name, literal, product
from conformance.backends.user_code.impl import Impl
from conformance.formats import modules_for
from conformance.results import Params

_DOTTED_NAME = re.compile(r"(?<![\w.'])[A-Za-z_]\w*(?:\.\w+)+")


def argument_names(count: int) -> tuple[str, ...]:
    return tuple("xyz"[:count]) if count <= 3 else tuple(f"x{index}" for index in range(count))


def _with_operator(op: str, args: tuple[str, ...]) -> str:
    left, right = (f"({text})" if text.startswith("-") else text for text in args)
    return f"({left} {OPERATORS[op]} {right})"


class CallBuilder:
    def __init__(self, vocabulary: Vocabulary, impl: Impl | None, dtype_source: Callable[[str], str]) -> None:
        self.vocabulary, self.impl, self._dtype_source = vocabulary, impl, dtype_source
        self.scope: dict[str, Any] = {"impl": impl.value if impl else None}
        exec(f"import numpy as np\n{vocabulary.imports}", self.scope)
        self._namespaces = {name: self.evaluate(name) for name in vocabulary.namespaces}
        self._complete: set[str] = set()  # the sources all of whose names exist

    def evaluate(self, source: str) -> Any:
        self.scope.update(modules_for(source))
        return eval(source, self.scope)

    def look_up(self, op: OpName) -> str | None:
        """The function that goes by this op's name, or else by one of its aliases."""
        for name in filter(is_name, (op.name, *op.aliases)):
            for path, namespace in self._namespaces.items():
                found = getattr(namespace, name, None)
                if callable(found) and not isinstance(found, type):
                    return f"{path}.{name}"
        return None

    def require(self, op: OpName) -> None:
        """Raises `Unsupported` if the op, or one that it is built from, is absent."""
        if composition := self._composition(op):
            self._require_step(composition)
        else:
            self._spelling(op)

    def source(self, call: Call) -> str:
        """Raises `Unsupported` if it names a function that this release of the library lacks."""
        source = self._source(call)
        if source not in self._complete:
            for path in _DOTTED_NAME.findall(source):
                self._require_name(path)
            self._complete.add(source)
        return source

    def _require_name(self, path: str) -> None:
        root, *names = path.split(".")
        owner = None if root == "impl" else self.scope.get(root)
        for name in names:
            if not isinstance(owner, ModuleType):
                return
            if not hasattr(owner, name):
                raise Unsupported(f"this release of the library has no {path}")
            owner = getattr(owner, name)

    def _source(self, call: Call) -> str:
        names = argument_names(len(call.args))
        shape = call.args[0].shape[call.rows :]

        def spell(op: OpName, args: tuple[str, ...], params: Params) -> str:
            if composition := self._composition(op):
                return build(composition, args)
            site = Site(op.name, op.signature.defaults, args, params, call.args, shape, self._dtype_source)
            spelling = self._spelling(op)
            return site.fill(spelling) if isinstance(spelling, str) else spelling(site)

        def build(step: Step | int | float, args: tuple[str, ...]) -> str:
            if isinstance(step, Step):
                return spell(step.op, tuple(build(operand, args) for operand in step.operands), {})
            if isinstance(step, int):
                return args[step]
            return self.vocabulary.constant.format(value=literal(step), like=names[0])

        words, params = self.vocabulary, dict(call.params)
        way = params.pop("call", "") if call.is_form else ""
        if way in writing.WAYS:
            return f"lambda {', '.join(names)}: {writing.writing_call(way, self._spelling(call.op), names, words)}"
        is_operator = way.startswith("operator")
        if is_operator and self.impl:
            raise Unsupported("an operator would run the library's code, and not the implementation")
        if (is_operator or way.startswith("scalar")) and not words.stack:
            raise Unsupported("the adapter takes no Python scalar as an operand")
        if (wrapping := call.op.signature.wrapping) is None:
            source = spell(call.op, names, params)
            # A spelling of the plain op may have no place for a keyword.
            if call.is_form and not all(f"{key}={literal(value)}" in source for key, value in params.items()):
                raise Unsupported(f"the adapter does not pass {', '.join(params)}")
            return f"lambda {', '.join(names)}: {source}"
        functions = {
            "adjoint": f"(lambda m: {words.transpose.format(words.conjugate.format('m'))})",
            "channels_last": f"(lambda m: {words.channels_last.format('m')})",
            "stack": words.stack,
        }
        args = tuple(template.format(*names, **functions) for template in wrapping.arguments)
        source = _with_operator(call.op.name, args) if is_operator else spell(call.op, args, params)
        result = wrapping.result.format(*names, call=source, **functions)
        return f"lambda {', '.join(names)}: {result}"

    def _composition(self, op: OpName) -> Step | None:
        """None if the user's code or the library has a function of its own."""
        return None if self.impl or op.name in self.vocabulary.spellings else op.composition

    def _require_step(self, step: Step) -> None:
        self.require(step.op)
        for operand in step.operands:
            if isinstance(operand, Step):
                self._require_step(operand)

    def _spelling(self, op: OpName) -> Spelling:
        words = self.vocabulary
        if self.impl:
            return self._impl_spelling(self.impl, op)
        if op.name in words.spellings:
            return words.spellings[op.name]
        if op.name in words.lacks:
            raise Unsupported(words.lacks[op.name])
        if op.signature.look_up and (found := self.look_up(op)):
            return found
        unnamed = f"no function named {{op}} in {', '.join(words.namespaces)}"
        reason = words.scope or (unnamed if op.signature.look_up else "the adapter does not spell {op}")
        raise Unsupported(reason.replace("{op}", op.name))

    def _impl_spelling(self, impl: Impl, op: OpName) -> Spelling:
        function = impl.find(op)
        if function is None:
            raise Unsupported(f"the implementation has no function named {op.name}")
        if impl.native and op.family != "elementwise":
            raise Unsupported("a scalar C function can stand only for an elementwise op")
        if op.signature.passing == "views":
            return product(function, self.vocabulary.transpose, self.vocabulary.conjugate)
        return function + "({0}, {dtype})" if op.signature.passing == "dtype" else function
