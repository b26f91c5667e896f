"""What can be worked out from a batch: comparisons, reach, real attention, sharding, cost and plans."""
