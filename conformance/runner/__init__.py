"""Plans cases and runs them in workers."""
