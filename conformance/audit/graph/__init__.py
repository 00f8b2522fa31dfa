"""Holds the graph of whole arrays, which `compare` evaluates, to mpmath."""
