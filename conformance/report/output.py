"""The files that a run leaves behind."""

from pathlib import Path

from conformance.files import write_atomically
from conformance.report.html import report_html
from conformance.report.junit import junit_xml
from conformance.results import Run, write_run


def write_reports(run: Run, folder: Path, *, with_results: bool = True) -> Path:
    """Returns the path of the HTML report. The results come first: the rest can be made again from them."""
    if with_results:
        write_run(run, folder / "results.json")
    write_atomically(folder / "index.html", report_html(run).encode())
    write_atomically(folder / "junit.xml", junit_xml(run))
    return folder / "index.html"
