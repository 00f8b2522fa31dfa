"""Judges a kernel's whole output against the allowance that its reference gives it."""
