"""Values and commands as text that can be pasted into a shell or a Python file."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.formats import Array, format_of
from conformance.results import Params, Scalar, params_text
from conformance.runner.case import Case, Settings


def typed(written: Scalar) -> str:
    """A scalar of the results, as the command line takes it."""
    if isinstance(written, str):
        return written
    return f"{written[0]}{'' if written[1].startswith('-') else '+'}{written[1]}j"


def decimal(value: Any) -> str:
    """The fewest digits that give this NumPy scalar back in its own dtype."""
    fmt = format_of(value.dtype)
    if fmt.kind == "complex":
        return typed([decimal(value.real), decimal(value.imag)])
    if fmt.kind != "float":
        return str(value)
    candidates = (float(f"{float(value):.{digits}g}") for digits in range(1, 18))
    return repr(next((short for short in candidates if fmt.round(short) == float(value)), float(value)))


def array_source(array: Array) -> str:
    """A Python expression for a small or constant array."""
    fmt = format_of(array.dtype)
    dtype = f"np.{fmt.name}" if hasattr(np, fmt.name) else f"ml_dtypes.{fmt.name}"

    def literal(value: Any) -> str:
        if fmt.kind == "complex":
            return f"complex({decimal(value.real)}, {decimal(value.imag)})"
        return decimal(value)

    flat = np.ravel(array)
    values = [literal(v) for v in (flat[:1] if flat.tobytes() == flat[:1].tobytes() * flat.size else flat)]
    values = [value.replace("inf", "np.inf").replace("nan", "np.nan") for value in values]
    if len(values) == 1:
        return f"np.full({array.shape[0] if array.ndim == 1 else array.shape}, {values[0]}, {dtype})"
    return f"np.array([{', '.join(values)}], {dtype}).reshape{array.shape}"


def rerun_command(case: Case, settings: Settings, eval_arguments: Sequence[str] | None) -> str:
    """`eval` for a point, and `run` for the whole case. Empty for a callable that has no name to import."""
    target = case.target
    if target.function is not None:
        return ""
    if eval_arguments is None:
        words = ["run", "--op", case.op.name, *_params(case.params)]
        words += ["--seed", str(settings.seed)] * bool(settings.seed) + ["--no-baseline"] * (not target.impl)
        # Not over the report that gave this command.
        words += ["--quick"] * settings.quick + ["--out", "reports/rerun"]
    else:
        words = ["eval", case.op.name, *eval_arguments]
    backend = target.backend if target.mode == "eager" else f"{target.backend}:{target.mode}"
    words += ["--dtype", case.fmt.name, "--check", case.check, "--backend", backend]
    words += ["--device", target.device] * (target.device != "cpu") + ["--tf32"] * target.tf32
    words += ["--impl", target.impl] * bool(target.impl)
    return shlex.join(["conformance", *words, *settings.rerun_options])


def _params(params: Params) -> list[str]:
    return [word for key, value in params.items() for word in ("--param", params_text({key: value}))]
