"""Figures of what only Cosmos has."""
