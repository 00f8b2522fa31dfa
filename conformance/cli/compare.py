"""`conformance compare`."""

import os
from typing import Any

import click

from conformance.cli import options
from conformance.cli.example_options import chosen_from, example_options
from conformance.cli.verdict_command import VerdictCommand, publish


@click.command(cls=VerdictCommand)
@click.argument("kernel")
@click.argument("reference")
@example_options
@click.option(
    "--outputs", multiple=True, metavar="NAME,...", help="Judge only these outputs, by position or key. Default: all."
)
@click.option("--backend", metavar="NAME", help="The library whose arrays the kernel takes. Default: the reference's.")
@click.option("--no-layouts", is_flag=True, help="Try no memory layout but the example's.")
@click.option("--no-shapes", is_flag=True, help="Try no sizes but the example's.")
@click.option("--no-keywords", is_flag=True, help="Try no options but the example's.")
@click.option("--may-write", multiple=True, metavar="NAME,...", help="The kernel may overwrite these arguments.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    metavar="SECONDS",
    help="After this long, a call is a hang. Default: 600.",
)
def compare(kernel: str, reference: str, **given: Any) -> int:
    """Check a kernel against a reference function, with no tolerance to choose.

    KERNEL and REFERENCE are FILE.py, FILE.py:NAME or FILE.onnx. The reference's file has get_inputs(), which returns
    an example. If that is an ONNX file, the kernel's file has it.
    """
    from conformance.comparing.driver import Comparison, gated
    from conformance.comparing.files import Files
    from conformance.comparing.importing import import_libraries, imports_undone
    from conformance.comparing.isolated import isolated_kernel
    from conformance.comparing.onnx_files import is_onnx, only_values
    from conformance.comparing.options import DEFAULT_TIMEOUT
    from conformance.libraries.triton.prepare import on_cpu_when_needed
    from conformance.report.progress_bar import progress_bar

    chosen, gate, folder = chosen_from("compare", [kernel, reference], given)
    if is_onnx(kernel) or is_onnx(reference):
        chosen = only_values(chosen)
    files = Files(kernel, reference, given["dtype"] or "", given["device"] or "", chosen, given["inputs"] or "")
    # The kernel's process and this one share a GPU, of which JAX would take most for each.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    on_cpu_when_needed()
    with isolated_kernel(files.in_two_steps, chosen, given["timeout"] or DEFAULT_TIMEOUT) as isolated:
        import_libraries(files.imported_first)
        isolated.wait()
        with imports_undone(files.imported_first), progress_bar():
            subject, chosen = files()
            outcome = Comparison(subject, chosen).run_isolated(isolated)
    return publish(gated(outcome, gate, chosen, options.command_line()), folder)
