"""Processes: workers for the judge, and backends whose crashes and hangs must not reach it."""
