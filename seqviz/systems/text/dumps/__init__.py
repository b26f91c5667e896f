"""The conventions of text dumps: supervised rows, preference pairs and rollouts."""
