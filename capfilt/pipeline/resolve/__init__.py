"""`resolve`: from the settings as given to exact models, and to settings that stay as they are."""
