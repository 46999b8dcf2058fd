"""Training: one loop, and a task for each thing that it trains."""
