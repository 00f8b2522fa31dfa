"""Loads the user's own code, which stands in for a library's functions."""
