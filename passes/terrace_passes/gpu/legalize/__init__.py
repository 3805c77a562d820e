"""Lowerings of the ops for which a GPU has algorithms of its own."""
