"""The pages and panels of the app that are particular to Cosmos."""
