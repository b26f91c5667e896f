"""The packing strategies.

Each takes the samples' lengths and returns the pack of every sample. Packs are numbered from 0, without gaps.
"""
