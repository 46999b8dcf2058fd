"""Makes the true and the wrong texts that an adapter filter learns from."""
