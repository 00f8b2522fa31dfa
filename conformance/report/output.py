"""The files that a run leaves behind."""

from pathlib import Path

from conformance.files import write_atomically
from conformance.report.html import report_html
from conformance.report.junit import junit_xml
from conformance.report.previous import HTML, JUNIT, RESULTS, remove_reports, set_aside
from conformance.results import Run, write_run


def write_reports(run: Run, folder: Path, *, with_results: bool = True) -> Path:
    """Returns the path of the HTML report. The results come first: the rest can be made again from them."""
    if with_results:
        set_aside(folder)
        write_run(run, folder / RESULTS)
    else:
        remove_reports(folder)
    write_atomically(folder / HTML, report_html(run).encode())
    write_atomically(folder / JUNIT, junit_xml(run))
    return folder / HTML
