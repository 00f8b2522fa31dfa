"""Entries of the families whose ops work on whole arrays."""

from conformance.catalog.op import Op

SCHEMAS: dict[str, type[Op]] = {}
