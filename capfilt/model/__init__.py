"""One small BLIP, for inference and training alike."""
