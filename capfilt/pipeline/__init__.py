"""The stages of a run. Each looks at the run directory, and does what is not yet done."""
