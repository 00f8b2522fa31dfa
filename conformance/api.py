"""The public functions."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from conformance.backends.foreign import as_numpy, dtype_name
from conformance.backends.user_code import live
from conformance.backends.user_code.impl import loops_of
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.tables import load_catalog
from conformance.comparing import options as comparison
from conformance.comparing.driver import Comparison, gated
from conformance.comparing.isolated import isolated_kernel, unpacked
from conformance.comparing.named_sizes import sizes_of
from conformance.comparing.onnx_files import OnnxSession, fitted, opened
from conformance.diagnosing.driver import Diagnoser
from conformance.errors import UsageError
from conformance.formats import FORMATS, Array, Format, format_of
from conformance.judge.baselines.gate import Gate
from conformance.oracle.elementwise import Quantity
from conformance.report.findings import case_name
from conformance.report.output import write_reports
from conformance.report.previous import set_aside
from conformance.report.progress_bar import progress_bar
from conformance.report.terminal import failure_texts, summary
from conformance.results import Check, Result, Run
from conformance.runner.request import Options, resolve
from conformance.runner.session import run_cases
from conformance.runner.suite import SuiteCall

Names = str | Sequence[str]
File = str | PathLike[str]
Ends = tuple[float, float]
Judged = Callable[..., Any] | File | OnnxSession
Example = Sequence[Any] | Callable[..., Sequence[Any]]
_OUTSIDE_A_SUITE = SuiteCall()


def reference(
    op: str, *args: ArrayLike, order: int | None = None, wrt: int | tuple[int, int] | None = None,
    cases: File | None = None,
) -> Array:  # fmt: skip
    """The correctly rounded value of an elementwise op, or its derivative, in the result's dtype.

    Arguments may be any library's arrays. They broadcast, and Python numbers take the dtype of the arrays among them.
    `order` is 0 (the default), 1 or 2; `wrt` is an argument's position (by default 0), or two of them for a mixed
    derivative. The result is NaN where there is no one right value: where the standards leave it open, at a kink, or
    beyond the oracle's reach.
    """
    entry = load_catalog([Path(cases)] if cases else []).find(op)
    if not isinstance(entry, Elementwise):
        raise UsageError(f"{entry.name} works on whole arrays, and `reference` gives elementwise ops only")
    if len(args) != len(entry.argument_names):
        raise UsageError(f"{entry.name} takes {', '.join(entry.argument_names)}, not {len(args)} argument(s)")
    if wrt is not None and (order is None or (order == 0 and wrt != 0)):
        raise UsageError("`wrt` chooses a derivative, so it needs order=1 or order=2")
    given, args = args, tuple(_argument(entry, *pair) for pair in zip(entry.argument_names, args, strict=True))
    quantity = _quantity(entry, _common_format(entry, args), order or 0, 0 if wrt is None else wrt)
    try:
        arrays = np.broadcast_arrays(*(fmt.array(arg) for fmt, arg in zip(quantity.formats, args, strict=False)))
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{entry.name}: {error}") from None
    for name, fmt, arg in zip(entry.argument_names, quantity.formats, args, strict=False):
        if fmt.kind not in ("float", "complex", "bool") and not np.array_equal(fmt.array(arg), arg):
            raise UsageError(f"{entry.name}: {name} must hold values of {fmt.name}")
    _require_exact_integers(entry, quantity.formats, given)
    points = [array.ravel() for array in arrays]
    if order:
        points.append(np.ones(arrays[0].size))
    fmt = quantity.result_format
    if not fmt.inexact:
        values, specified = quantity.discrete(points)
        if not specified.all():
            raise UsageError(f"the standards leave {entry.name} open where {entry.integer_open}")
        return values.reshape(arrays[0].shape)
    found = quantity.reference(points, replace(quantity.effort, signs=True))
    if (unsettled := np.flatnonzero(~found.exact.known)).size:
        # It may be only the sign of a zero that is out of reach.
        again = quantity.reference([column[unsettled] for column in points])
        found.exact[unsettled], found.other[unsettled] = again.exact, again.other
    return fmt.array(np.where(found.exact.known & ~found.kinks, found.exact.rounded(fmt), np.nan)).reshape(
        arrays[0].shape
    )


def _argument(op: Elementwise, name: str, value: Any) -> Any:
    """A Python number as it is, and anything else as a NumPy array."""
    if isinstance(value, int | float | complex):
        return value
    if np.ma.is_masked(value):
        raise UsageError(f"{op.name}: {name} has masked elements; give {name}.compressed() or {name}.filled(...)")
    parts = [_argument(op, name, part) for part in value] if isinstance(value, list | tuple) else value
    try:
        return as_numpy(parts)
    except Exception as error:
        raise UsageError(f"{op.name}: {name} cannot be read as an array: {error}") from None


def _require_exact_integers(op: Elementwise, formats: Sequence[Format], args: Sequence[Any]) -> None:
    """Rounding an integer to a float would give the reference of another input."""
    beside_floats = any(not isinstance(arg, int) and not _integers(arg) for arg in args)
    for name, fmt, arg in zip(op.argument_names, formats, args, strict=False):
        # As in NumPy, a Python number takes the dtype of a narrower array.
        if not fmt.inexact or (isinstance(arg, int) and beside_floats and fmt.part.bits < 64):
            continue
        integers = _integers(arg)
        for integer, rounded in zip(integers, fmt.part.round([*map(float, integers)]).tolist(), strict=True):
            if integer != rounded:
                raise UsageError(f"{op.name}: {name} holds {integer}, which {fmt.name} cannot; round it to a float")


def _integers(value: Any) -> list[int]:
    if isinstance(value, list | tuple):
        return [integer for part in value for integer in _integers(part)]
    if isinstance(value, int | float | complex):
        return [value] if isinstance(value, int) else []
    array = as_numpy(value)
    return list(array.ravel().tolist()) if array.dtype.kind in "iu" else []


def _common_format(op: Elementwise, args: Sequence[ArrayLike]) -> Format:
    free = [arg for name, arg in zip(op.argument_names, args, strict=True) if name not in op.argument_dtypes]
    try:
        dtype = np.result_type(*(arg if isinstance(arg, int | float | complex) else np.asarray(arg) for arg in free))
    except (TypeError, ValueError) as error:
        raise UsageError(f"the arguments of {op.name} have no common dtype: {error}") from None
    fmt = format_of(dtype)
    if fmt.name not in op.possible_dtypes and not fmt.inexact:
        fmt = FORMATS["float64"]
    if fmt.name not in op.possible_dtypes:
        raise UsageError(f"{op.name} is not defined for {fmt.name}, only for {', '.join(op.dtype_names)}")
    return fmt


def _quantity(op: Elementwise, fmt: Format, order: int, wrt: int | tuple[int, int]) -> Quantity:
    if order not in (0, 1, 2):
        raise UsageError(f"order must be 0, 1 or 2, not {order!r}")
    if not order:
        return Quantity(op, fmt)
    fmt = fmt if fmt.inexact else FORMATS["float64"]
    positions = tuple(sorted(wrt)) if isinstance(wrt, tuple | list) else (wrt,) * order
    check = Check.JVP if order == 1 else Check.GRAD2
    if check not in op.checks(fmt) or positions not in op.derivatives(check):
        raise UsageError(f"{op.name} has no derivative of order {order} by argument {wrt} in {fmt.name}")
    # Two derivatives in forward mode give f'' itself, where reverse mode would conjugate it.
    return Quantity(op, fmt, Check.JVP, positions)


def _run(
    fn: Callable[..., Any], op: str, *, dtype: Any = None, backend: str = "numpy", check: Names = (),
    max_ulp: float | None = None, profile: File = "default", cases: File | None = None, baseline: File | None = None,
    device: str = "cpu", seed: int = 0, timeout: float = 30.0, range: Ends | None = None,
    range_of: Mapping[str, Ends] | None = None, no_broadcasting: bool = False, contiguous_only: bool = False,
    finite_only: bool = False, shape: Any = (),
) -> Run:  # fmt: skip
    if not callable(fn):
        raise UsageError(f"the first argument must be the function to check, not {type(fn).__name__}")
    if not isinstance(op, str):
        raise UsageError(
            f"the second argument must be the name of an op, not {type(op).__name__}. To check a function against a "
            "reference of your own, use `conformance.compare(kernel, reference, args)`"
        )
    if dtype is None:
        loops = loops_of(fn)
        dtype = () if loops and not any("float32" in loop for loop in loops) else "float32"
    name = getattr(fn, "__qualname__", type(fn).__name__)
    try:
        function = live.pack(fn)
    except Exception as error:
        raise UsageError(f"{name} cannot be sent to a worker process: {error}") from None
    options = Options(
        backend=backend, op=op, dtype=_names(dtype), check=_names(check), device=str(device), impl=name,
        max_ulp=max_ulp, profile=fspath(profile), cases=fspath(cases) if cases else (),
        baseline=fspath(baseline or ""), seed=seed, timeout=timeout, range=range, range_of=cast(Any, range_of or {}),
        no_broadcasting=no_broadcasting, contiguous_only=contiguous_only, finite_only=finite_only, shape=shape,
    )  # fmt: skip
    request = resolve(options, function)
    run = run_cases(request.cases(), request.session(), jobs=1, keep_worker=True)
    if not run.complete:
        raise KeyboardInterrupt
    return run


def _names(value: Any) -> tuple[str, ...]:
    many = value if isinstance(value, list | tuple) else [value]
    return tuple(name if isinstance(name, str) else format_of(dtype_name(name)).name for name in many)


def check(
    fn: Callable[..., Any], op: str, *, dtype: Any = None, backend: str = "numpy", check: Names = (),
    max_ulp: float | None = None, profile: File = "default", cases: File | None = None, baseline: File | None = None,
    device: str = "cpu", seed: int = 0, timeout: float = 30.0, range: Ends | None = None,
    range_of: Mapping[str, Ends] | None = None, no_broadcasting: bool = False, contiguous_only: bool = False,
    finite_only: bool = False, shape: Any = (),
) -> list[Result]:  # fmt: skip
    """Checks `fn` as an implementation of `op`, in a process of its own. It gets `backend`'s arrays.

    The options are those of `conformance run`. Unless `check` names them, checks that the backend cannot make,
    such as gradients with NumPy, are left out.
    """
    run = _run(
        fn, op, dtype=dtype, backend=backend, check=check, max_ulp=max_ulp, profile=profile, cases=cases,
        baseline=baseline, device=device, seed=seed, timeout=timeout, range=range, range_of=range_of,
        no_broadcasting=no_broadcasting, contiguous_only=contiguous_only, finite_only=finite_only, shape=shape,
    )  # fmt: skip
    return [r for r in run.results if check or r.check == Check.FORWARD or r.status != "unsupported"]


def assert_conforms(fn: Callable[..., Any], op: str, **options: Any) -> None:
    """Like `check`, but raises `AssertionError` if a finding fails or if nothing could be compared."""
    __tracebackhide__ = True
    _require_a_pass(_run(fn, op, **options))


def _require_a_pass(run: Run) -> None:
    __tracebackhide__ = True
    if run.exit_status:
        failures = failure_texts(run)
        failures += [f"{r.id}: {r.status}: {r.reason}" for r in run.results if r.status == "error"]
        reasons = "; ".join(dict.fromkeys(filter(None, [*run.unmet, *(result.reason for result in run.results)])))
        is_partial = any(result.compared and result.was_judged for result in run.results)
        lead = "not everything was compared" if is_partial else "nothing was compared"
        raise AssertionError("\n\n".join(failures) or f"{lead}: {'; '.join(run.unmet) if is_partial else reasons}")


def _compare(
    kernel: Judged, reference: Judged, args: Example,
    kwargs: Mapping[str, Any] | None = None, *, check: Names | None = None, vary: Any = None, seed: int = 0,
    examples: Sequence[Sequence[Any]] = (), ranges: Mapping[Any, tuple[float, float]] | None = None,
    layouts: bool = True, outputs: Any = None, isolate: bool = False, timeout: float | None = None,
    baseline: File | None = None, out: File | None = None, replay: File | None = None, precision: str | None = None,
    strict: bool = False, shapes: bool = True, keywords: bool = True, may_write: Any = (),
    backend: str | None = None, call: SuiteCall = _OUTSIDE_A_SUITE,
) -> Run:  # fmt: skip
    if out:
        set_aside(Path(out))
    make, sizes = (args, sizes_of(args)) if callable(args) else (None, {})
    given = [args() if callable(args) else args, *examples]
    kernel, reference = opened(kernel), opened(reference)
    subject = comparison.FunctionPair(kernel, reference, given, {} if kwargs is None else kwargs, "", "", make, sizes)
    options = _example_options(check, vary, seed, ranges, out, replay)
    options = replace(options, layouts=layouts, outputs=_keys(outputs), precision=precision, strict=strict)
    options = replace(options, shapes=shapes, keywords=keywords, may_write=_keys(may_write) or (), backend=backend)
    subject, options = fitted(subject, options)
    options = replace(options, inputs_folder=options.inputs_folder or call.inputs_folder)
    gate = Gate(Path(baseline) if baseline else call.baseline, strict=strict)
    options = replace(options, may_be_gated=bool(gate.name or options.inputs_folder))
    # Only a kernel in another process can be stopped.
    if isolate or timeout is not None:
        try:
            packed = live.pack(replace(subject, make_example=None))
        except Exception as error:
            raise UsageError(
                f"the kernel, the reference or the arguments cannot be sent to a worker: {error}"
            ) from None
        seconds = comparison.DEFAULT_TIMEOUT if timeout is None else timeout
        with isolated_kernel(partial(unpacked, packed), options, seconds) as isolated, progress_bar():
            isolated.wait()
            outcome = Comparison(subject, options).run_isolated(isolated)
    else:
        with progress_bar():
            outcome = Comparison(subject, options).run()
    call.label(outcome.results, outcome.info.impl, gate)
    call.keep(run := gated(outcome, gate, options))
    return _published(run, out, stacklevel=4)


def _keys(given: Any) -> tuple[int | str, ...] | None:
    return (
        None
        if given is None
        else tuple(given)
        if isinstance(given, Iterable) and not isinstance(given, str)
        else (given,)
    )


def _example_options(
    check: Names | None, vary: Any, seed: int, ranges: Any, out: File | None, replay: File | None
) -> comparison.CompareOptions:
    return comparison.CompareOptions(
        tuple(check.split(",") if isinstance(check, str) else check or ()),
        _keys(vary),
        ranges or {}, True, seed, Path(replay) if replay else None, Path(out, "inputs") if out else None,
    )  # fmt: skip


def _published(run: Run, out: File | None, stacklevel: int) -> Run:
    if out:
        write_reports(run, Path(out))
    if not run.complete:
        raise KeyboardInterrupt
    for result in run.results:
        for warning in result.compared.warnings if result.compared else ():
            warnings.warn(f"{case_name(result)}: {warning}", stacklevel=stacklevel)
    return run


def compare(
    kernel: Judged, reference: Judged, args: Example,
    kwargs: Mapping[str, Any] | None = None, *, check: Names | None = None, vary: Any = None, seed: int = 0,
    examples: Sequence[Sequence[Any]] = (), ranges: Mapping[Any, tuple[float, float]] | None = None,
    layouts: bool = True, outputs: Any = None, isolate: bool = False, timeout: float | None = None,
    baseline: File | None = None, out: File | None = None, replay: File | None = None, precision: str | None = None,
    strict: bool = False, shapes: bool = True, keywords: bool = True, may_write: Any = (),
    backend: str | None = None,
) -> list[Result]:  # fmt: skip
    """Checks `kernel` against `reference` on the example `args`, and on harder inputs that are made from it.

    The allowance comes from the reference's own dtypes. There is one result for each output and each gradient.
    docs/reference/python.md describes the options.
    """
    return _compare(
        kernel, reference, args, kwargs, check=check, vary=vary, seed=seed, examples=examples, ranges=ranges,
        layouts=layouts, outputs=outputs, isolate=isolate, timeout=timeout, baseline=baseline, out=out, replay=replay,
        precision=precision, strict=strict, shapes=shapes, keywords=keywords, may_write=may_write, backend=backend,
    ).results  # fmt: skip


def assert_matches(
    kernel: Judged, reference: Judged, args: Example,
    kwargs: Mapping[str, Any] | None = None, **options: Any,
) -> None:  # fmt: skip
    """Like `compare`, but raises `AssertionError` if a finding fails or if nothing could be compared."""
    __tracebackhide__ = True
    _require_a_pass(_compare(kernel, reference, args, kwargs, **options, call=SuiteCall.next()))


def diagnose(
    fn: Judged, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, *,
    check: Names | None = None, vary: Any = None, seed: int = 0,
    ranges: Mapping[Any, tuple[float, float]] | None = None, baseline: File | None = None, out: File | None = None,
    replay: File | None = None, quiet: bool = False, precision: str | None = None,
) -> list[Result]:  # fmt: skip
    """Checks that `fn` is numerically stable on the example `args`, and on harder inputs that are made from it.

    There is one result for each output and each gradient, and a finding's `blame` names lines. Unless `quiet`, it
    prints a summary. docs/reference/python.md describes the options.
    """
    if out:
        set_aside(Path(out))
    if not callable(fn := opened(fn)):
        raise UsageError(f"fn must be a function, not {type(fn).__name__}")
    subject = comparison.FunctionPair(fn, fn, [args], {} if kwargs is None else kwargs)
    options = replace(_example_options(check, vary, seed, ranges, out, replay), precision=precision)
    subject, options = fitted(subject, options)
    gate = Gate(Path(baseline) if baseline else None)
    with progress_bar(is_wanted=not quiet):
        outcome = Diagnoser(fn, subject.examples[0], subject.kwargs, options).run()
    run = _published(gated(outcome, gate, options), out, stacklevel=3)
    if not quiet:
        print(summary(run, Path(out, "index.html") if out else None))
    return run.results
