"""Attention as the model runs it: streams, neighbourhoods and each layer's mask."""
