"""Case tables, profiles and the libraries' known faults."""
