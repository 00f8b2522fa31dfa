"""Turns a function that is written with PyTorch, JAX or NumPy into a graph of whole arrays."""
