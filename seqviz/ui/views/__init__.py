"""The pages that every batch has."""
