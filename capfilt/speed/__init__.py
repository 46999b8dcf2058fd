"""`capfilt bench`: our speed beside plain transformers, step by step."""
