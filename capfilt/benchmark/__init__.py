"""`capfilt bench`: our speed beside plain transformers, part by part."""
