"""What seqviz knows about a model: its shape, its special token ids and how it is run."""
