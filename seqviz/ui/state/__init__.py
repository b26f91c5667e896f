"""What a browser tab has open, and its address."""
