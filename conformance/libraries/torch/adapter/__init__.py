"""PyTorch as a backend of `run`, with a file for each mode."""
