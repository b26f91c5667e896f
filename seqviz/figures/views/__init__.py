"""The figures that every batch has."""
