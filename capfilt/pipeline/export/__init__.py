"""`export`: from the input and the decisions to the output formats."""
