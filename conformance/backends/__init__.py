"""One adapter per library: arrays in and out, call, differentiate."""
