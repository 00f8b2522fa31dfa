"""The graph of a formula: its primitives, its evaluation and its derivatives."""
