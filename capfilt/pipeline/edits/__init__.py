"""`edits`: turns what a person has changed in RUN/folder into corrections."""
