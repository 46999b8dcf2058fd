"""The run directory: what is stored in it, and how (docs/run-directory.md)."""
