"""What every backend does with a call. An adapter adds its vocabulary, array transfers and autodiff."""

import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from conformance.backends import arrays, cpu, registry, reproducer
from conformance.backends.call_builder import CallBuilder
from conformance.backends.foreign import dtype_name
from conformance.backends.protocol import Call, Failure, NoGradient, OpName, Outcome, Replay, Target, Values
from conformance.backends.refusals import Refusals, describe, gist, matches
from conformance.backends.spelling import Unsupported, Vocabulary
from conformance.backends.user_code.impl import load_impl
from conformance.catalog.op import ResultKind
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.results import BackendInfo, Check

Tensor = Any  # an array of the library
Function = Callable[..., Any]
Staged = Callable[[Sequence[Tensor], Tensor], Sequence[Tensor]]  # (arguments, cotangent) -> values

_NONE = NoGradient("the library gives no gradient")


class Failed(Exception):
    """Ends a call with a failure of a known kind."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclass(frozen=True)
class CallForm:
    """A call without its arrays: what a mode traces or compiles."""

    source: str
    check: Check
    wrt: tuple[tuple[int, ...], ...]
    several: bool  # outputs


class Backend(ABC):
    vocabulary: Vocabulary
    refusals: ClassVar[Refusals] = Refusals({})
    checks: ClassVar[tuple[str, ...]] = (Check.FORWARD,)
    # The library pulls a complex cotangent back as `cotangent * f'(z)`.
    conjugates_cotangents: ClassVar[bool] = False
    # The dtype of each kind of integer result, or the least width that the input's dtype is widened to.
    integer_results: Mapping[ResultKind, str | int] = {"total": 64, "running total": 64, "bit count": "uint8"}
    # An op could change its input.
    mutable: bool = True
    # The backend's process puts its own here. What happens inside does not count towards a row's CPU time.
    off_the_clock: Callable[[], AbstractContextManager[None]] = nullcontext

    def __init__(self, target: Target) -> None:
        self.target = target
        self.configure()
        self.impl = load_impl(target)
        self.builder = CallBuilder(self.vocabulary, self.impl, self.dtype_source)
        self._op = OpName("")
        self._mapped = registry.traits(target).maps_batch
        self._staged: dict[CallForm, Staged] = {}

    # What an adapter defines

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def put(self, array: Array) -> Tensor:
        """The same bits on the target's device, in memory of their own if `mutable`."""

    @abstractmethod
    def get(self, tensor: Tensor) -> Array: ...

    @abstractmethod
    def is_array(self, value: object) -> bool: ...

    @abstractmethod
    def dtype_source(self, name: str) -> str:
        """Source text for a dtype of the library. Raises `Unsupported` if there is none."""

    def configure(self) -> None:
        """Selects the device, before the user's code is loaded."""
        if self.target.device != "cpu":
            raise UsageError(f"{self.target.backend} has no device {self.target.device!r}; it runs on cpu")

    def calling(self, op: OpName) -> AbstractContextManager[object]:
        """What must hold of the library's state during each call."""
        return nullcontext()

    def on_device(self, tensor: Tensor) -> bool:
        return True

    def device_name(self) -> str:
        return ""

    def free_memory(self) -> int | None:
        """The bytes that are free on a device other than the CPU, if the library can tell."""
        return None

    def settings(self) -> dict[str, str]:
        """The library's switches that change results, as they stand once the user's code is loaded."""
        return {}

    def cpu_path(self) -> str:
        return cpu.hardware()

    def result_dtype(self, op: str, dtype: str) -> str | None:
        """The documented dtype of an integer result, where it is not the input's, or int64 for an index."""
        declared = self.integer_results.get(self._op.signature.result)
        return arrays.accumulator(dtype, declared) if isinstance(declared, int) else declared

    def grad(self, f: Function, args: Sequence[Tensor], wrt: Sequence[int], cotangent: Tensor) -> Sequence[Tensor]:
        """Like `jvp`, `grad2` and `jvp2`, needed only if named in `checks`. None stands for no gradient."""
        raise Unsupported("no reverse mode")

    def jvp(self, f: Function, args: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        raise Unsupported("no forward mode")

    def grad2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        raise Unsupported("no second derivatives")

    def jvp2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        raise Unsupported("no forward mode over forward mode")

    def require_dtype(self, value: Tensor, cotangent: Tensor) -> None:
        """For a library that cannot pull a cotangent back through a result of another dtype."""
        if value.dtype != cotangent.dtype:
            message = f"the result's dtype is {dtype_name(value.dtype)}, not {dtype_name(cotangent.dtype)}"
            raise Failed(Failure("dtype" if self.impl else "unsupported", message))

    def outputs(self, form: CallForm) -> Function:
        """The op as a function that returns a list of the library's arrays."""
        function = self.builder.evaluate(form.source)

        def outputs(*args: Tensor) -> Sequence[Tensor]:
            result = function(*args)
            values = result if form.several and isinstance(result, list | tuple) else [result]
            for value in values:
                if not self.is_array(value):
                    kind = "None" if value is None else f"a {type(value).__name__}"
                    raise Failed(Failure("dtype", f"returned {kind}, not an array of {self.target.backend}"))
            return list(values)

        return outputs

    def stage(self, form: CallForm) -> Staged:
        """The call, ready to be called many times."""
        outputs = self.outputs(form)

        def first(*args: Tensor) -> Tensor:
            return outputs(*args)[0]

        def staged(args: Sequence[Tensor], cotangent: Tensor) -> Sequence[Tensor]:
            if form.check == Check.FORWARD:
                return list(outputs(*args))
            if form.check == Check.GRAD:
                return list(self.grad(first, args, [i for (i,) in form.wrt], cotangent))
            if form.check == Check.JVP:
                return [self.jvp(first, args, i, cotangent) for (i,) in form.wrt]
            twice = self.grad2 if form.check == Check.GRAD2 else self.jvp2
            return [twice(first, args, i, j, cotangent) for i, j in form.wrt]

        return self.transform(staged)

    def transform(self, staged: Staged) -> Staged:
        """`staged(arguments, cotangent)` as the target's mode runs it."""
        return staged

    def release(self) -> None:
        """Frees compiled code. Called when the run moves on to another op."""
        self._staged.clear()

    def script(self, check: str) -> reproducer.Script | None:
        """How to write a call of this library down, if it can be."""
        return None

    # What the runner uses

    def info(self) -> BackendInfo:
        return BackendInfo(
            version=self.version(),
            device=self.target.device,
            device_name=self.device_name(),
            cpu_path=self.cpu_path(),
            impl=self.target.impl,
            functions=self.impl.names if self.impl else None,
            tf32=self.target.tf32,
            settings=registry.variables(self.target) | self.settings(),
            imports=self.imported_versions(),
        )

    def imported_versions(self) -> dict[str, str]:
        if self.impl is None or self.impl.native:
            return {}
        from conformance.backends.user_code.distributions import versions

        return versions(self.impl.modules)

    def missing(self, op: OpName, check: str) -> str | None:
        """Why the op or the check is absent in every dtype."""
        try:
            self.builder.require(op)
        except Unsupported as error:
            return str(error)
        if check in self.checks:
            return None
        return f"{self.target.backend} has no {check if len(self.checks) > 1 else 'automatic differentiation'}"

    def prepare(self, calls: list[Call]) -> None:  # noqa: B027
        """A chance to compile these calls together."""

    def run(self, call: Call) -> Outcome:
        if reason := self.missing(call.op, call.check):
            return Failure("unsupported", reason)
        try:
            with quiet(), self.calling(call.op):
                self.turn_to(call.op)
                values = self._answer(call)
                if call.repeat:
                    values = _with_repetition(call, values, self._answer(call).arrays)
                return self._declare(call, values)
        except BaseException as error:  # Ctrl-C never reaches this process, so even that is the op's doing
            return self.classify(error)

    def reproducer(self, replay: Replay) -> str:
        script = self.script(replay.call.check)
        if script is None or (self.impl and not self.impl.loader):
            return ""
        try:
            return reproducer.write(replay, script, self.builder, self.target, self.conjugates_cotangents)
        except Unsupported:
            return ""

    # One call, step by step

    def turn_to(self, op: OpName) -> None:
        if self._op.name != op.name:
            self.release()
        self._op = op

    def form(self, call: Call) -> CallForm:
        wrt = tuple(each for each in call.wrt if all(arrays.is_inexact(call.args[i]) for i in each))
        return CallForm(self.builder.source(call), call.check, wrt, call.op.signature.several_outputs)

    def classify(self, error: BaseException) -> Failure:
        if isinstance(error, Failed):
            return error.failure
        if isinstance(error, Unsupported) or (self.impl and isinstance(error, NotImplementedError)):
            return Failure("unsupported", gist(None, error))
        for patterns in (self.refusals.modes, None if self.impl else self.refusals.calls):
            if matches(patterns, error):
                return Failure("unsupported", gist(patterns, error))
        lines = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_tb(error.__traceback__))
        return Failure("exception", describe(error), raised_at=" ".join(lines))

    def transfer(self, array: Array, strided: bool = False) -> Tensor:
        self.dtype_source(arrays.known_format(array.dtype).name)  # type: ignore[union-attr]
        strided = strided and array.ndim > 0
        try:
            tensor = self.put(np.repeat(array, 2, axis=-1))[..., ::2] if strided else self.put(array)
        except Exception as error:
            # A device that lacks the dtype, as MPS does float64, is no fault of the user's code either.
            if matches(self.refusals.calls, error):
                raise Unsupported(gist(self.refusals.calls, error)) from None
            raise
        if not self.on_device(tensor):
            raise Failed(Failure("error", f"an input is not on the device {self.target.device}"))
        return tensor

    def views(self, args: Sequence[Array], call: Call) -> list[Tensor]:
        """The arguments, laid out in memory as the call asks."""
        tensors = [self.transfer(arg, call.strided and arg.ndim > self._mapped) for arg in args]
        if call.transposed:
            transpose = self.builder.evaluate(f"lambda x: {self.vocabulary.transpose.format('x')}")
            tensors[0] = transpose(self.transfer(args[0].swapaxes(-1, -2).copy()))
        return tensors

    def _answer(self, call: Call) -> Values:
        form = self.form(call)
        if call.check == Check.FORWARD:
            return self._rows(form, call)
        found: dict[tuple[int, ...], Array | NoGradient] = {}
        mutated, pending = False, [form.wrt] if form.wrt else []
        failures = []
        while pending:
            wrt = pending.pop()
            try:
                values = self._rows(replace(form, wrt=wrt), call)
                found.update(zip(wrt, values.arrays, strict=True))
                mutated |= values.mutated
            except Exception as error:
                if matches(self.refusals.derivatives, error):
                    reason = gist(self.refusals.derivatives, error)
                elif (failure := self.classify(error)).kind == "unsupported":
                    reason = failure.message
                    if len(wrt) == 1:
                        failures.append(failure)
                else:
                    raise
                # A refusal for one argument must not lose the derivatives for the others.
                pending += [(each,) for each in wrt if len(wrt) > 1]
                found.update(dict.fromkeys(wrt, NoGradient(reason, refused=True)))
        if failures and len(failures) == len(form.wrt):
            raise Failed(failures[-1])
        return Values([found.get(each, NoGradient("the argument is not a float")) for each in call.wrt], mutated)

    def _rows(self, form: CallForm, call: Call) -> Values:
        if form not in self._staged:
            self._staged[form] = self.stage(form)
        rows = [self._once(form, args, cotangent, call) for args, cotangent in arrays.rows_of(call)]
        if not call.rows:
            return rows[0]
        stacked: list[Array | NoGradient] = []
        for column in zip(*(row.arrays for row in rows), strict=True):
            found = [value for value in column if not isinstance(value, NoGradient)]
            if len({value.dtype for value in found}) > 1:
                raise Failed(Failure("dtype", "the result's dtype depends on the input's values"))
            gaps = [value for value in column if isinstance(value, NoGradient)]
            stacked.append(gaps[0] if gaps else np.stack(found))
        return Values(stacked, any(row.mutated for row in rows))

    def _once(self, form: CallForm, args: Sequence[Array], cotangent: Array | None, call: Call) -> Values:
        mapped = self._mapped
        conjugate = self.conjugates_cotangents and form.check in (Check.GRAD, Check.GRAD2)
        if cotangent is not None and conjugate:
            cotangent = _conjugate(cotangent)
        if mapped:
            # The other member of the batch holds the same points elsewhere, so that mixing the two shows.
            args = [np.stack([arg, np.flip(arg)]) for arg in args]
            cotangent = None if cotangent is None else np.stack([cotangent, np.flip(cotangent)])
        tensors, cotangent_tensor = self.views(args, call), None if cotangent is None else self.transfer(cotangent)
        results = self._staged[form](tensors, cotangent_tensor)
        values: list[Array | NoGradient] = []
        for result in results:
            if result is None or isinstance(result, NoGradient):
                values.append(result or _NONE)
                continue
            value = self._fetch(result)[0, ...] if mapped else self._fetch(result)
            values.append(_conjugate(value) if conjugate else value)
        given = [*zip(tensors, args, strict=True), *([] if cotangent is None else [(cotangent_tensor, cotangent)])]
        mutated = self.mutable and not all(arrays.same_bits(self.get(tensor), array) for tensor, array in given)
        return Values(values, mutated)

    def _fetch(self, tensor: Tensor) -> Array:
        if not self.on_device(tensor):
            message = f"the result is not on the device {self.target.device}"
            raise Failed(Failure("exception" if self.impl else "unsupported", message))
        array = self.get(tensor)
        if arrays.known_format(array.dtype) is None:
            raise Failed(Failure("dtype", f"returned an array of {array.dtype}"))
        # The user's function may fill the same buffer on its next call.
        return array.copy() if self.impl else array

    def _declare(self, call: Call, values: Values) -> Values:
        found = [value for value in values.arrays if not isinstance(value, NoGradient)]
        if not found:
            return values
        op, result = call.op.name, found[0]
        if call.is_form:
            return replace(values, declared_dtype=result.dtype.name)
        integers = not arrays.is_inexact(result)
        if not self.impl:
            arrays.refuse_promotion(call.op.signature.result, call.args, result)
        declared = self.result_dtype(op, call.args[0].dtype.name) if integers else None
        # The user's function may follow the library here, or keep the input's dtype.
        if declared is None or (self.impl and declared != result.dtype.name):
            return values
        return replace(values, declared_dtype=declared)


@contextmanager
def quiet() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def _with_repetition(call: Call, first: Values, second: list[Array | NoGradient]) -> Values:
    if len(second) != len(first.arrays):
        return replace(first, nondeterministic=True)
    differing = [pair for pair in zip(first.arrays, second, strict=True) if not arrays.same_values(*pair)]
    if not differing:
        return first
    if call.may_add_in_any_order and all(arrays.are_like_floats(*pair) for pair in differing):
        return replace(first, second=second)
    return replace(first, nondeterministic=True)


def _conjugate(array: Array) -> Array:
    return np.asarray(np.conj(array)) if np.iscomplexobj(array) else array


def function_of(f: Function, args: Sequence[Tensor], wrt: Sequence[int]) -> Function:
    """`f` as a function of the arguments in `wrt` alone."""
    return lambda *free: f(*[free[wrt.index(i)] if i in wrt else arg for i, arg in enumerate(args)])
