"""`caption` and `score`: the stages that run models."""
