"""The rules, by subject. Importing a module registers its rules."""

from seqviz.checks.rule import RULES
from seqviz.checks.rules import audio, labels, masks, offsets, packs, positions, requests, vision

__all__ = ["RULES", "audio", "labels", "masks", "offsets", "packs", "positions", "requests", "vision"]
