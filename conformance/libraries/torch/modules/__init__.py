"""The modules, parameters and compiled code that a PyTorch function holds."""
