"""Hunts the worst input of an elementwise op. docs/guides/search.md says how."""
