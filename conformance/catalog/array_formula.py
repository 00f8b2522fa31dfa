"""An entry for an op on whole arrays that is given by a formula. docs/reference/op-tables.md explains each key."""

import keyword
import re
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from conformance.catalog.fill_names import FILL_NAMES
from conformance.catalog.op import Op, Signature
from conformance.errors import UsageError, require_known
from conformance.files import FrozenRecord, naming
from conformance.formats import FORMATS, Format, format_of
from conformance.program.arrays import language
from conformance.program.arrays.node import INDEX, Node, cast, placeholder, promoted
from conformance.results import CHECKS, Check, Params

MAX_CALLS = 64
MAX_ARGUMENTS = 8
# What a call may set beside sizes and parameters. Later calls do not take these over from the first.
_CALL_OPTIONS: dict[str, Any] = {"fills": (), "long": False, "channels_last": False}

Shape = tuple[int, ...]


class Argument(FrozenRecord, kw_only=True, frozen=True):
    shape: str
    dtype: str = ""  # if it is not the one under test
    fills: tuple[str, ...] = ("uniform",)  # the usual one first
    below: str = "1"  # the bound of indices, or the total of group sizes
    exact: bool = False
    differentiable: bool = True
    hermitian: bool = False


@dataclass(frozen=True)
class ArrayCallForm:
    """One way to call the op, with everything settled but the values of the arrays."""

    name: str
    values: dict[str, Any]  # sizes and parameters; None for an argument that is left out
    fills: tuple[str, ...] | str = ()  # beside the usual ones; or "all"
    long: bool = False
    channels_last: bool = False
    strided: bool = False
    fused: bool = False  # the first argument is sent transposed, and a step that a compiler merges turns it back


@dataclass(frozen=True)
class CallGraph:
    """The graph of one call."""

    inputs: dict[str, Node]
    outputs: list[Node]
    names: dict[str, Any]  # all that a formula may read


class ArrayFormula(Op, kw_only=True, frozen=True):
    formula: str
    arguments: dict[str, Argument]
    calls: dict[str, str]
    parameters: str = ""
    variants: tuple[str, ...] = ()
    accumulator: str = ""
    result: str = ""
    differentiable: bool = True
    allowance: Annotated[float, Meta(ge=1, le=100)] = 1.0
    derivative_allowance: Annotated[float, Meta(ge=1, le=100)] | None = None  # in its place
    # It promises each element its own digits on every input, so hard inputs and small parts get no more room.
    each_element: bool = False

    outputs: tuple[str, ...] = ("result",)
    up_to_sign: tuple[str, ...] = ()
    identities: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    not_smooth: tuple[str, ...] = ()
    undefined: tuple[str, ...] = ()
    invalid: tuple[str, ...] = ()

    @property
    def argument_names(self) -> tuple[str, ...]:
        return tuple(self.arguments)

    @property
    def description(self) -> str:
        return self.meaning or "; ".join(line.strip() for line in self.formula.strip().splitlines())

    @property
    def takes_dtype(self) -> bool:
        """No argument has the dtype under test, so the call must ask for it."""
        return all(argument.dtype for argument in self.arguments.values())

    @property
    def signature(self) -> Signature:
        chosen = self.takes_dtype or bool(self.result)
        # Libraries give the names of our own ops other parameters, or other meanings.
        return Signature(
            dict(language.settings(self.parameters)), "chosen" if chosen else "same", len(self.outputs) > 1,
            look_up=self.since == 1,
        )  # fmt: skip

    def checks(self, fmt: Format) -> tuple[Check, ...]:
        has_slopes = self.differentiable and any(self.is_differentiated(name, fmt) for name in self.arguments)
        return CHECKS if has_slopes and fmt.inexact and fmt.bits >= 16 else (Check.FORWARD,)

    def variant_params(self) -> list[Params]:
        return [dict(language.settings(text)) for text in self.variants] or [{}]

    def call_forms(self, variant: Params) -> list[ArrayCallForm]:
        """Each call changes the settings of the first."""
        forms: list[ArrayCallForm] = []
        for name, text in self.calls.items():
            with naming(f"calls: {name}"):
                given = dict(language.settings(text))
            options = {key: given.pop(key, usual) for key, usual in _CALL_OPTIONS.items()}
            values = (forms[0].values if forms else self.signature.defaults) | given | variant
            # Naming an argument at all, but for None, brings it back.
            values = {key: value for key, value in values.items() if key not in self.arguments or value is None}
            if not forms and not options["fills"]:
                options["fills"] = "all"
            forms.append(ArrayCallForm(name, values, **options))
        return forms

    def format_of_argument(self, name: str, fmt: Format) -> Format:
        return format_of(self.arguments[name].dtype or fmt.name)

    def shapes(self, form: ArrayCallForm) -> dict[str, Shape]:
        """Of the arguments that are given."""
        shapes = {}
        for name, argument in self.arguments.items():
            if name not in form.values:
                with naming(f"arguments: {name}: shape"):
                    shape = language.evaluate(f"[{argument.shape}]", form.values)
                    if not all(type(size) is int and size >= 0 for size in shape):
                        raise UsageError(f"{shape} is not a list of whole numbers")
                    if argument.hermitian and (len(shape) < 2 or shape[-1] != shape[-2]):
                        raise UsageError(f"{shape} is not that of square matrices, which `hermitian` needs")
                shapes[name] = shape
        return shapes

    def is_differentiated(self, name: str, fmt: Format) -> bool:
        own = self.format_of_argument(name, fmt)
        return self.arguments[name].differentiable and own.inexact and own.bits >= 16

    def trace(self, form: ArrayCallForm, fmt: Format) -> CallGraph:
        inputs = {
            name: placeholder(
                shape, self.format_of_argument(name, fmt), differentiated=self.is_differentiated(name, fmt),
                is_exact=self.arguments[name].exact,
            )
            for name, shape in self.shapes(form).items()
        }  # fmt: skip
        steps = format_of(self.accumulator) if self.accumulator else fmt.part
        names = form.values | {name: _at_least(x, steps) if self.accumulator else x for name, x in inputs.items()}
        with naming("formula"):
            for x in inputs.values():
                language.require_small(x, "an argument")
            value = language.evaluate(self.formula, names, steps if steps.inexact else FORMATS["float64"])
            values = value if isinstance(value, tuple) else (value,)
            if len(values) != len(self.outputs) or not all(isinstance(each, Node) for each in values):
                raise UsageError(f"must give {len(self.outputs)} array(s), one for each name in `outputs`")
        return CallGraph(inputs, [cast(each, self._format_of_output(each, fmt)) for each in values], names)

    def _format_of_output(self, node: Node, fmt: Format) -> Format:
        if self.result:
            return format_of(self.result)
        if not node.fmt.inexact or not fmt.inexact:
            return INDEX if node.fmt.kind == "int" and fmt.inexact else node.fmt
        return promoted(placeholder((), fmt), 1j) if node.fmt.kind == "complex" else fmt.part

    def verify(self) -> None:
        super().verify()
        if not (0 < len(self.arguments) <= MAX_ARGUMENTS and 0 < len(self.calls) <= MAX_CALLS):
            raise UsageError(f"give 1 to {MAX_ARGUMENTS} `arguments`, and 1 to {MAX_CALLS} `calls`")
        for name in (*self.arguments, *self.outputs):
            if keyword.iskeyword(name) or not (name.isascii() and name.isidentifier()):
                raise UsageError(f"{name!r} cannot name an argument or an output")
        for name, argument in self.arguments.items():
            with naming(f"arguments: {name}"):
                require_known("fill", argument.fills or [""], FILL_NAMES)
        listed = {fill for argument in self.arguments.values() for fill in argument.fills}
        require_known("fill, which no argument has:", (*self.not_smooth, *self.undefined, *self.invalid), listed)
        require_known("output in up_to_sign:", self.up_to_sign, self.outputs)
        with naming("parameters"):
            parameters = language.settings(self.parameters)
        with naming("variants"):
            variants = self.variant_params()[:MAX_CALLS]
            require_known("parameter", [key for variant in variants for key in variant], parameters)
        for form in (form for variant in variants for form in self.call_forms(variant)):
            with naming(f"calls: {form.name}"):
                self._verify_call(form, listed)

    def _verify_call(self, form: ArrayCallForm, fills: set[str]) -> None:
        if set(form.name) & set("<>") or " or " in f" {form.name} ":
            raise UsageError("a call's name may not have `<`, `>` or the word `or`")
        texts = [self.formula, self.parameters, *self.identities, *self.conditions, *self.arguments]
        texts += [text for argument in self.arguments.values() for text in (argument.shape, argument.below)]
        read = {*re.findall(r"[^\W\d]\w*", " ".join(texts)), *_CALL_OPTIONS}
        require_known("setting, which nothing reads:", form.values, read)
        if not isinstance(form.fills, tuple) and form.fills != "all":
            raise UsageError("fills: give 'all', or a list such as ['ones']")
        require_known("fill, which no argument has:", () if form.fills == "all" else map(str, form.fills), fills)
        for fmt in {FORMATS[name].kind: FORMATS[name] for name in self.dtype_names}.values():
            traced = self.trace(form, fmt)
            for name in traced.inputs:
                with naming(f"arguments: {name}: below"):
                    if type(language.evaluate(self.arguments[name].below, form.values)) is not int:
                        raise UsageError("must be a whole number")
            for text in self.identities:
                with naming("identities"):
                    self.sides(text, traced.names, traced.outputs, fmt)
            for text in self.conditions:
                with naming("conditions"):
                    self.condition(text, traced.names, traced.outputs, fmt)

    def condition(self, text: str, names: dict[str, Any], outputs: list[Node], fmt: Format) -> Node:
        value = language.evaluate(text, names | dict(zip(self.outputs, outputs, strict=True)), fmt.part)
        if not isinstance(value, Node) or value.fmt.kind != "bool":
            raise UsageError(f"{text!r} is not a condition on arrays, as `indices >= 0` is")
        return value

    def sides(self, identity: str, names: dict[str, Any], outputs: list[Node], fmt: Format) -> tuple[Node, Node]:
        """The left side reads the outputs, and the right side only the arguments."""
        left, equals, right = identity.partition("==")
        if not equals:
            raise UsageError(f"{identity!r} is not an identity, as `q @ r == a` is")
        with_outputs = names | dict(zip(self.outputs, outputs, strict=True))
        sides = language.evaluate(left, with_outputs, fmt.part), language.evaluate(right, names, fmt.part)
        if not all(isinstance(side, Node) for side in sides):
            raise UsageError(f"both sides of {identity!r} must be arrays")
        return sides


def _at_least(x: Node, fmt: Format) -> Node:
    return cast(x, fmt) if x.fmt.kind == "float" and x.fmt.bits < fmt.bits else x
