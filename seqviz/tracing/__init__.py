"""What a model really does with a batch."""
