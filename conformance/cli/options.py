"""The options that several commands share. Their defaults live in `runner.request.Options`."""

import shlex
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _names(flag: str, text: str, metavar: str = "NAME,...") -> Callable[[Any], Any]:
    return click.option(flag, multiple=True, metavar=metavar, help=text)


selection = _group(
    _names("--backend", "numpy, scipy, torch, jax, tensorflow, onnxruntime, mlx, a plug-in or an Array API module; "
           "NAME:all for every mode. Default: all that are installed.", "NAME[:MODE],..."),
    _names("--op", "Ops, by name or alias. Default: all, or those of --cases."),
    _names("--dtype", "Input dtypes, or groups: real, complex, integer, small."),
    _names("--check", "Of forward, grad, jvp, grad2 and jvp2. Default: forward,grad."),
    _names("--param", "Only this value of an op's parameter, such as dtype=float16 for astype.", "KEY=VALUE"),
    click.option("--device", metavar="NAME", help="Where the arrays live. Default: cpu."),
    click.option("--tf32", is_flag=True, help="Allow TensorFloat-32 on devices that have it."),
    _names("--cases", "A case table with your own ops.", "FILE"),
    click.option("--impl", metavar="TARGET", help="Your code in place of the backend's: FILE.py, MODULE, "
                 "FILE.py:function, MODULE:function or LIB.so:symbol."),
    click.option("--signature", metavar="C-TYPE", help='For a C function that works on arrays, such as '
                 '"void (const float*, float*, size_t)".'),
)  # fmt: skip


def _by_argument(_context: click.Context, _option: click.Parameter, given: tuple[tuple[str, ...], ...]) -> Any:
    return {argument: (low, high) for argument, low, high in given} or None


scope = _group(
    click.option("--range", nargs=2, metavar="LO HI", help="Keep every input between these, both included."),
    click.option("--range-of", nargs=3, multiple=True, metavar="ARGUMENT LO HI", callback=_by_argument,
                 help="The range of one argument, in the place of --range."),
    click.option("--finite-only", is_flag=True, help="No input is an infinity or a NaN."),
    click.option("--no-broadcasting", is_flag=True, help="All arguments of a call have one shape."),
    click.option("--contiguous-only", is_flag=True, help="No argument is a strided or transposed view."),
    _names("--shape", "Use this shape, such as 4,128, in the place of ours. May be repeated.", "N,..."),
)  # fmt: skip

judging = _group(
    click.option("--profile", metavar="NAME|FILE", help="Budgets: default, strict, opencl, ml, or your own file."),
    click.option("--max-ulp", type=float, metavar="N", help="Replace every elementwise budget with N raw ULP."),
    click.option("--timeout", type=float, metavar="SECONDS", help="After this long, a call is a hang. Default: 30."),
    click.option("--oracle", type=click.Choice(["auto", "mpmath"]), help="mpmath turns the fast filters off."),
    click.option("--no-cache", is_flag=True, help="Neither read nor write the cache."),
)

running = _group(
    click.option("--baseline", metavar="FILE", help="Known findings. Default: the library's known faults."),
    click.option("--no-baseline", is_flag=True, help="Every finding fails."),
    click.option("--strict", is_flag=True, help="Unreviewed findings fail too."),
    click.option("--seed", type=int, metavar="N", help="Moves the random fill. Default: 0."),
    click.option(
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="Workers. Default: one per core, and per 2 GB of the host's and the device's memory.",
    ),
    click.option("--out", metavar="DIR", help="For results.json, index.html and junit.xml. Default: reports/latest."),
)

replay = _names("--replay", "Also try the inputs that a search saved in its found.json.", "FILE")


def command_line() -> str:
    # A file's name need not be UTF-8, and results.json must be.
    return shlex.join(["conformance", *sys.argv[1:]]).encode(errors="backslashreplace").decode()
