"""`export`: joins the input with its decisions, and writes the output formats."""
