"""What any mask does: why a pair is allowed, how far influence spreads, and real attention under it."""
