"""Reads and validates the case tables."""
