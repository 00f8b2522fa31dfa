"""Turns what a backend gave, the exact value and a budget into findings."""
