"""Arrays with more digits and range than float64 has, on every platform, and the graph's operations on them."""
