"""Knows by their content the reports that any release has written, so that no file of the user's is replaced."""

import re

import msgspec

_PAGE = rb'(?s)<!doctype html>.*?<header class="verdict \w+">.*?<span class="product">conformance %b</span>'
_DIFF = rb"(WORSE|NO WORSE|NOTHING COMPARED): .* in both runs; |## Conformance: (worse|no worse|nothing compared)\s"


class _Case(msgspec.Struct):
    backend: str
    mode: str
    op: str
    dtype: str
    check: str
    status: str


class _Results(msgspec.Struct):
    format: int
    results: list[_Case]
    ungated: list[str] | None = None


def is_results(content: bytes) -> bool:
    try:
        found = msgspec.json.decode(content, type=_Results)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    # An interrupted run may have no result.
    return bool(found.results) or found.ungated is not None


def is_report(content: bytes) -> bool:
    return bool(re.match(_PAGE % b"report", content))


def is_junit(content: bytes) -> bool:
    return bool(re.match(rb'<\?xml [^>]*>\s*<testsuites name="conformance" tests="\d+" failures=', content))


def is_diff(content: bytes) -> bool:
    return bool(re.match(_DIFF, content) or re.match(_PAGE % b"diff", content))
