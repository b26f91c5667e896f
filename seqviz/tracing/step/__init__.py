"""Running or watching one optimizer step through the user's own code."""
