"""Pages and panels of what only Cosmos has."""
