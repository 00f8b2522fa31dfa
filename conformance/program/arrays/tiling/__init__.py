"""Inputs that repeat a few distinct slices give results that do, so a far smaller graph has all their values."""
