"""Traces NumPy code by giving it arrays that record what is done to them."""
