"""What it would cost to run a function in a lower precision, and in which layers."""
