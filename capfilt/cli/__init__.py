"""Typer commands and Rich output, and nothing else."""
