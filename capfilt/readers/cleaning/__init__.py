"""`--clean-text`. Every step takes time in proportion to the text's length, whatever it holds."""
