"""What differs between two batches."""
