"""Models that transformers runs: captioners that generate, and filters like CLIP."""
