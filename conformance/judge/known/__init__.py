"""The faults that each library is known to have, on any version, CPU and device."""
