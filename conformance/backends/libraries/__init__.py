"""The built-in adapters: a file or a folder for each library."""
