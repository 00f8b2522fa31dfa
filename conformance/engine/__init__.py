"""Judges whole arrays: from a graph, a precision and inputs, to the truth, its noise, and scores."""
