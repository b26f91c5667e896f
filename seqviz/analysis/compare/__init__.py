"""Comparing two batches, called A and B. Start with `changes.Comparison`.

`matching` pairs the tokens of A with those of B. `masks`, `differences`, `values` and `fields` compare the paired
tokens. `switches`, `stated_masks`, `clips` and `intended` derive a B from an A, for users who have only one batch.
`modes` lists all those, `overview` prices and checks several at once, and `sweeps` varies one number in them.
"""
