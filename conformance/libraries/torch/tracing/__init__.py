"""Traces PyTorch code by watching the operators that it runs."""
