"""What is known to be broken, and whether a finding is worse than that."""
