"""Measuring a loss from its gradient: the real target and weight of each position, and how they are normalised."""
