"""`conformance eval`."""

from typing import Any

import click

from conformance.cli import options
from conformance.errors import UsageError, unknown


# Unknown options pass as values, since -40 and -inf look like options.
@click.command("eval", context_settings={"ignore_unknown_options": True})
@click.argument("name", metavar="OP")
@click.argument("values", metavar="VALUE...", nargs=-1, required=True)
@options.selection
@options.judging
@options.scope
@click.option("--wrt", metavar="N[,M]", help="The argument to differentiate by, from 0. Default: each.")
@click.option("--cotangent", default="1", metavar="V", help="The cotangent, or for jvp the tangent. Default: 1.")
@click.option("--length", type=int, metavar="N", help="How many copies of the input the array holds. Default: 1024.")
@click.option(
    "--layout",
    default="vector",
    metavar="NAME",
    help="vector, short, odd, strided, transposed, 0-d, scalar-operand, empty, or broadcast[-row|-0-d][-first].",
)
def evaluate(
    name: str, values: tuple[str, ...], wrt: str | None, cotangent: str, length: int | None, layout: str, **given: Any
) -> int:
    """Show the reference beside the backends, for one input."""
    from dataclasses import replace

    from conformance.runner.request import options_from, resolve

    for word in (name, *values):
        if word.startswith("--"):
            raise unknown("option", word, (flag for option in evaluate.params for flag in option.opts if "--" in flag))
    if wrt is not None and not all(part.isdecimal() for part in wrt.split(",")):
        raise UsageError(f"--wrt takes an argument's position, such as 0, or two positions, such as 0,1; not {wrt!r}")
    if set(given["op"]) - {name}:
        raise UsageError(f"eval takes one op, here {name}; leave out --op")
    request = resolve(options_from(given | {"op": (name,)}, scoped=True))

    from conformance.runner.executor import Executor

    with Executor(request.settings) as executor:
        # The backend starts while the oracle is imported.
        executor.backend(request.selection.targets[0])
        from conformance.report.evaluation import evaluation_text
        from conformance.results import Check
        from conformance.runner.evaluate import PointQuestion, answers, default_dtype
        from conformance.runner.plan import default_dtypes, plan

        op = request.catalog.find(name)
        if not (selection := request.selection).dtypes:
            offered = default_dtypes([op], selection, request.catalog, request.settings.timeout)[op.name]
            selection = replace(selection, dtypes=[default_dtype(values, offered)])
        question = PointQuestion(
            values, None if wrt is None else tuple(map(int, wrt.split(","))), cotangent, length, layout
        )
        cases = [c for c in plan(selection, request.catalog) if c.check == Check.FORWARD or op.family != "cast"]
        found = [answer for case in cases for answer in answers(case, question, executor)]
    click.echo(evaluation_text(found, op.argument_names))
    statuses = {answer.result.status for answer in found}
    shown = any((answer.got is not None and not answer.is_blind) or answer.result.findings for answer in found)
    if "error" in statuses or not shown:
        return 2
    return int("fail" in statuses)
