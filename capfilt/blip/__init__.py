"""The BLIP and ALBEF networks, and the reading and writing of their checkpoints."""
