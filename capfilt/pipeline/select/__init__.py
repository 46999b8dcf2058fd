"""`select`: from the tables and the corrections to the decisions."""
