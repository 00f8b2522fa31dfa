"""The record of each operation of the graph, by family. docs/architecture.md says how to add one."""
