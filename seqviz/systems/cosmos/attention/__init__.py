"""Attention as Cosmos runs it: streams, NATTEN neighbourhoods and each layer's mask."""
