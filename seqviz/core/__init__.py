"""What everything else shares: layouts, masks, batches and the registry of systems. Nothing here reads a file."""
