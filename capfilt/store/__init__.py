"""The run directory: what is stored, what counts as done, and who may work in it."""
