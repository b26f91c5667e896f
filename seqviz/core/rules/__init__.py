"""Mask rules: an attention mask written as an expression over what the query and the key are.

A rule passes through these modules in order:

- `parsing` turns its text into an `expression`, and `functions` turns a Python function into such text;
- `fields` gives the values of `q.frame` and the like, and `features` computes the parts that depend on one token;
- `dividing` builds the mask. It asks `bounds` to decide whole rectangles, and hands the rest to `patterns`;
- `explaining` names the clause that decided one pair.

`applying` is the entry point, and `named` holds published patterns.
"""
