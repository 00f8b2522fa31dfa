"""Checks the oracle against itself, and the judge against spoiled answers. No backend takes part."""
