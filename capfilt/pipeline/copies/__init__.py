"""What the rules about copies need from a run: the test sets, and the results of the searches."""
