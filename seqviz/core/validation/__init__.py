"""Validating values from users with pydantic, with messages that give the place and the remedy."""
