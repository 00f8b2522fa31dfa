"""Seeded input strategies, derived from the format and the op."""
