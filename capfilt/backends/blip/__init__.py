"""Runs capfilt's own BLIP, with one ViT pass for the captioner and the filter."""
