"""Hunts the worst input of an elementwise op. docs/search.md says how."""
