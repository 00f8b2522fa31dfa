"""PyTorch, with a file for each mode."""
