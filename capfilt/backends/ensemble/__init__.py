"""The default filter: the built-in ITM model and SigLIP 2, weighed together."""
