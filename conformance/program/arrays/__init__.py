"""The graph of a function of whole arrays: its operations, its evaluation and its derivatives. It needs NumPy alone."""
