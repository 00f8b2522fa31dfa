"""The calls that a PyTorch function makes to its modules, for judging each by itself."""
