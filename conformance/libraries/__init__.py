"""All that is known of each library: how it spells an op, how to call it, and how to trace it."""
