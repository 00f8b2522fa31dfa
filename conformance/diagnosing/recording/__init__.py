"""Runs a function for real, and notes each call that it makes to its library, with the arguments that it got."""
