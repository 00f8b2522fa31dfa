"""The files that a run leaves behind."""

from pathlib import Path

from conformance.errors import UsageError
from conformance.files import require_writable, write_atomically
from conformance.report.html import report_html
from conformance.report.junit import junit_xml
from conformance.report.previous import HTML, JUNIT, RESULTS, replacing
from conformance.results import Run, write_run


def write_reports(run: Run, folder: Path, *, with_results: bool = True) -> Path:
    """Returns the path of the HTML report. The results come first: the rest can be made again from them."""
    require_writable(folder)
    try:
        with replacing(folder, with_results=with_results):
            if with_results:
                write_run(run, folder / RESULTS)
            write_atomically(folder / HTML, report_html(run).encode())
            write_atomically(folder / JUNIT, junit_xml(run))
    except UsageError:
        # A file of the user's that appeared during the run must not cost its results.
        if with_results and not (folder / RESULTS).exists():
            write_run(run, folder / RESULTS)
        raise
    return folder / HTML
