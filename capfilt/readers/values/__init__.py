"""Makes texts, numbers and images of what a field holds."""
