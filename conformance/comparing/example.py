"""The user's example, taken apart into named arrays."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.comparing.saved_inputs import SavedInputs
from conformance.errors import UsageError, unknown
from conformance.formats import Array, format_of
from conformance.inputs.harder import Option, Varied, is_mask
from conformance.libraries.caller import Function, FunctionCall, Leaf, Library, State, require_dtype, same_bits
from conformance.libraries.choice import kernel_library, library_for
from conformance.results import Check


def plain_name(text: str) -> str:
    """Fit for a result's key and for a region's label."""
    return re.sub(r"[^\w.]+", "_", text).strip("_") or "_"


def name_of(function: Function) -> str:
    function = getattr(function, "func", function)
    owner = getattr(function, "__self__", None) if getattr(function, "__name__", "") == "forward" else None
    return plain_name(getattr(owner or function, "__name__", type(owner or function).__name__))


def _parameters(function: Function) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):  # one that is written in C
        return []


def _argument_names(reference: Function, count: int) -> list[str]:
    names = [x.name for x in _parameters(reference) if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return [names[at] if at < len(names) else f"arg{at}" for at in range(count)]


def defaults_of(function: Function) -> dict[str, Option]:
    """The numbers and strings among those that a keyword can change."""
    return {x.name: x.default for x in _parameters(function) if x.kind != x.POSITIONAL_ONLY and _is_option(x.default)}


def _is_option(value: Any) -> bool:
    return type(value) in (bool, int, float, str)


class UserExample:
    def __init__(
        self,
        library: Library,
        reference: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        options: CompareOptions,
    ) -> None:
        self.library, self._positional = library, _argument_names(reference, len(args))
        self.kernel_library = kernel_library(options.backend) if options.backend else library
        self._found, self._rebuild = library.flatten((tuple(args), dict(kwargs)))
        self._places = [at for at, (_, value) in enumerate(self._found) if library.is_array(value)]
        # Of every leaf of the arguments, arrays or not, so that in flat arguments an array's place is its position.
        self.names = [self._name(path) for path, _ in self._found]
        self.leaves = [
            self._leaf(self.names[at], self._name(self._found[at][0][:2]), self._found[at][1]) for at in self._places
        ]
        self.objects = [(self.names[at], x) for at, (_, x) in enumerate(self._found) if at not in self._places]
        self.settings: dict[str, Option] = {name: x for name, x in self.objects if _is_option(x)}
        self._kwargs, self.given = kwargs, {*self._positional, *kwargs}
        self.outputs, self.first_held, self.state = options.outputs, len(self.leaves), State()
        self.state = library.state(reference, self.objects, self.call({}))
        for name, array in self.state.arrays:
            name = plain_name(name)
            while name in self.names:
                name += ".parameter"
            self._places.append(len(self.names))
            self.names.append(name)
            self.leaves.append(self._leaf(name, "", array))
        # Integer operands have no gradient, unless the user says that these have.
        self._choose_gradients(options.checks or ((Check.FORWARD,) if options.precision == "int8" else ()))
        for key, ends in options.ranges.items():
            for leaf in self._named([key], "ranges"):
                leaf.bounds = ends
        self._choose_varied(options.vary)
        self.may_write = {leaf.name for leaf in self._named(options.may_write, "may_write", only_floats=False)}

    @property
    def is_across_libraries(self) -> bool:
        """The kernel then has its own copies of what the reference holds."""
        return self.kernel_library is not self.library

    def _name(self, path: Sequence[str]) -> str:
        kind, key, *rest = path
        return plain_name(".".join([self._positional[int(key)] if kind == "0" else key, *rest]))

    def _leaf(self, name: str, argument: str, array: Any) -> Leaf:
        require_dtype(name, array.dtype)
        return Leaf(name, argument, array, self.library.to_numpy(array))

    def _choose_gradients(self, checks: Sequence[str]) -> None:
        floats = [leaf for leaf in self.leaves if leaf.is_float and (leaf.argument or not self.is_across_libraries)]
        has_gradients = self.library.has_gradients and self.kernel_library.has_gradients
        wanted = [leaf for leaf in floats if has_gradients and self.library.wants_gradient(leaf.original)]
        if Check.GRAD in checks and not (has_gradients and floats):
            raise UsageError("there is no gradient to check: that takes a float array, and NumPy on neither side")
        if Check.GRAD in checks and not wanted:
            wanted = [leaf for leaf in floats if leaf.argument]
        for leaf in wanted if Check.GRAD in checks or not checks else ():
            leaf.has_gradient = True

    def _choose_varied(self, vary: Iterable[int | str] | None) -> None:
        floats = [leaf for leaf in self.leaves if leaf.argument and leaf.is_float]
        default = [leaf for leaf in floats if leaf.has_gradient] or [
            leaf for leaf in floats if not is_mask(leaf.values)
        ]
        for leaf in default if vary is None else self._named(vary, "vary"):
            leaf.is_varied = True
        for leaf in self.leaves:
            low, high = leaf.bounds or (-np.inf, np.inf)
            values = format_of(leaf.values.dtype).widen(leaf.values) if leaf.bounds else np.zeros(0)
            if np.iscomplexobj(values):
                raise UsageError(f"{leaf.name} is complex, so it cannot have a range")
            if values.size and not format_of(leaf.values.dtype).round(low) <= values.min() <= values.max() <= format_of(
                leaf.values.dtype
            ).round(high):
                raise UsageError(
                    f"the example's {leaf.name} runs from {values.min():g} to {values.max():g}, outside its range"
                )

    def _named(self, keys: Iterable[int | str], option: str, *, only_floats: bool = True) -> list[Leaf]:
        found = []
        for key in keys:
            if isinstance(key, int) and not -len(self._positional) <= key < len(self._positional):
                raise UsageError(
                    f"{option}: there is no argument at position {key}; the example has {len(self._positional)}"
                )
            name = self._positional[key] if isinstance(key, int) else str(key)
            known = {*self.names, *self._positional, *(leaf.argument for leaf in self.leaves)} - {""}
            if name not in known:
                raise unknown(f"argument in {option}:", name, known)
            arrays = [x for x in self.leaves if name in (x.name, x.argument) and (x.is_float or not only_floats)]
            if not arrays:
                raise UsageError(f"{option}: {name} is no {'float array' if only_floats else 'array'}")
            found += arrays
        return found

    def place_of(self, leaf: int) -> int:
        """Its index in `names`."""
        return self._places[leaf]

    @property
    def varied(self) -> list[Varied]:
        return [self.as_varied(at) for at, leaf in enumerate(self.leaves) if leaf.is_varied]

    def as_varied(self, at: int) -> Varied:
        leaf = self.leaves[at]
        return Varied(at, leaf.name, leaf.values, self.bounds(at))

    def bounds(self, at: int) -> tuple[float, float] | None:
        return self.leaves[at].bounds

    def call(self, changed: Mapping[int, Array], settings: Mapping[str, Option] | None = None) -> FunctionCall:
        values, settings = [changed.get(at, leaf.values) for at, leaf in enumerate(self.leaves)], settings or {}
        arguments = partial(self._arguments, settings)
        return FunctionCall(self.leaves, values, arguments, self.state, self._positional, settings=settings)

    def differences(self, args: Sequence[Any]) -> tuple[dict[int, Array], dict[str, Option]] | None:
        """The arrays and the changed numbers of other arguments, if they are of the example's kind."""
        found = self.library.flatten((tuple(args), dict(self._kwargs)))[0]
        if [path for path, _ in found] != [path for path, _ in self._found]:
            return None
        arrays, settings = {}, dict[str, Option]()
        for at, ((_, old), (_, new)) in enumerate(zip(self._found, found, strict=True)):
            if at in self._places and self.library.is_array(new) and (new.dtype, new.ndim) == (old.dtype, old.ndim):
                arrays[self._places.index(at)] = self.library.to_numpy(new)
            elif _is_option(old) and _is_option(new):
                settings |= {self.names[at]: new} if new != old else {}
            elif new is not old and (at in self._places or new != old):
                return None
        return arrays, settings

    def with_saved(self, saved: SavedInputs) -> dict[int, Array]:
        """By leaf. An array that the reference holds may be missing from the file, and then keeps its values."""
        kept = {x.name: x.values for x in self.leaves if x.argument or x.name in saved.arrays}
        then, now = (_summary(each) for each in (saved.arrays, kept))
        if then != now and not (saved.is_resized and _kinds(saved.arrays) == _kinds(kept)):
            raise UsageError(f"the saved inputs are {then}, but the example's are {now}")
        return {at: saved.arrays.get(leaf.name, leaf.values) for at, leaf in enumerate(self.leaves)}

    def contents(self) -> dict[str, Array]:
        return {leaf.name: leaf.values for leaf in self.leaves}

    def adopt(self, contents: Mapping[str, Array]) -> None:
        """Takes the values of the same example as another process made it."""
        advice = "is not the same each time that it is made; seed what it is drawn from"
        if _summary(contents) != _summary(self.contents()):
            raise UsageError(f"the example {advice}")
        for leaf in self.leaves:
            if not leaf.argument and not same_bits(leaf.values, contents[leaf.name]):
                raise UsageError(f"the reference's {leaf.name} {advice}")
            leaf.values = contents[leaf.name]

    def _arguments(self, settings: Mapping[str, Option], arrays: Sequence[Any]) -> tuple[Any, Any]:
        given = dict(zip(self._places, arrays, strict=False))
        new = [given.get(at, settings.get(self.names[at], value)) for at, (_, value) in enumerate(self._found)]
        args, kwargs = self._rebuild(new)
        return args, kwargs | {name: value for name, value in settings.items() if name not in self.settings}


def _kinds(arrays: Mapping[str, Array]) -> list[tuple[str, str, int]]:
    return [(name, x.dtype.name, x.ndim) for name, x in arrays.items()]


def _summary(arrays: Mapping[str, Array]) -> str:
    return ", ".join(f"{name} {x.dtype.name}{list(x.shape)}" for name, x in arrays.items())


def examples_of(subject: FunctionPair, options: CompareOptions) -> list[UserExample]:
    library = library_for((subject.examples[0], subject.kwargs))
    return [UserExample(library, subject.reference, args, subject.kwargs, options) for args in subject.examples]
