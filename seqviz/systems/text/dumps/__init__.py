"""Reading the batches that text trainers make: supervised rows, preference pairs and rollouts.

Each trainer has a `Convention`, which recognises its batches and maps its keys to roles. A role is seqviz's name for
what a key holds: verl's `sequences` has the role `input_ids`. A convention's `derive` step may join several keys into
plain rows before they are read, and its `finish` step adds what is particular to the trainer afterwards.
"""
