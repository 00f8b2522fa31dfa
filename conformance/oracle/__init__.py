"""Exact values and derivatives."""
