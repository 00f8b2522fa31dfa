"""The record of each operation of the graph, by family. docs/contributing/architecture.md says how to add one."""
