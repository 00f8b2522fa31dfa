"""Runs the graph's NumPy code on another library's device, through the array API."""
