"""The HTML report."""

from html import escape

from conformance.report.terminal import summary
from conformance.results import Run


def report_html(run: Run) -> str:
    return f'<!doctype html><meta charset="utf-8"><pre>{escape(summary(run, None))}</pre>'
