"""The process that holds an isolated kernel."""

from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from conformance.backends.user_code import search_path, stale_libraries
from conformance.comparing.example import examples_of
from conformance.comparing.isolated import Job
from conformance.comparing.kernel import local_kernel
from conformance.errors import UsageError
from conformance.isolation.child import attach
from conformance.isolation.messages import Refusal
from conformance.libraries.triton.prepare import on_cpu_when_needed


def _serve(parent: Connection) -> None:
    job: Job = parent.recv()
    search_path.inherit(job.path)
    on_cpu_when_needed()
    plain, with_kernel = job.load()
    examples = examples_of(plain, job.options)
    # A reference that ends or blocks its process does so here, and not in the one that gives the verdict.
    with suppress(Exception):
        examples[0].library.call(plain.reference, examples[0].call({}), plain.reference)
    with local_kernel(with_kernel(), examples, job.options) as kernel:
        parent.send(kernel.facts)
        for example, contents in zip(examples, parent.recv(), strict=True):
            example.adopt(contents)
        parent.send(None)
        while request := parent.recv():
            own = examples[request.example].call(request.changed, request.call.settings)
            call = replace(request.call, leaves=own.leaves, values=own.values, arguments=own.arguments, state=own.state)
            study = request.study
            parent.send(kernel.study(request.example, call, study) if study else kernel.call(request.example, call))
    stale_libraries.require_none_loaded()
    parent.send(None)


if __name__ == "__main__":
    connection = attach()
    try:
        _serve(connection)
    except UsageError as error:
        connection.send(Refusal(str(error)))
