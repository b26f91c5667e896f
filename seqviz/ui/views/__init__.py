"""The contents of the pages that every batch has. A system's pages are in its package, under seqviz/systems."""
