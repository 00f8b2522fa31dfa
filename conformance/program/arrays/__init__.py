"""The graph of a function of whole arrays: its operations, its evaluation and its derivatives. It needs NumPy alone."""

# Derivatives are made of nodes, and a node looks its operation up, so the records enter their table on import.
from conformance.program.arrays.operations import arithmetic, choices, factorisations, moves, special, sums  # noqa: F401
