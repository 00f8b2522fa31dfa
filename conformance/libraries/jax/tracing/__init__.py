"""Traces JAX code by translating its jaxpr."""
