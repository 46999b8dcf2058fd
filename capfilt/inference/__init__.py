"""Captioning and scoring: the models, their decoding, and the batches that feed them."""
