"""Each measurement stands beside its peer, in one run. `python -m benchmarks` runs them all."""
