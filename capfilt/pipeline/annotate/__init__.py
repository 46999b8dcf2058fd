"""`annotate`: runs the models, and stores what they say as tables."""
