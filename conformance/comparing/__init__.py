"""Any kernel against any reference function, with an allowance derived from the reference."""
