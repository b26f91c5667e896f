"""Opening what the user has: each file is recognised by its content and becomes a batch."""
