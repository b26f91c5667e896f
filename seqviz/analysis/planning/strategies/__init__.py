"""The rules that choose packs. Each gives the pack of every length, numbered from 0 without gaps."""
