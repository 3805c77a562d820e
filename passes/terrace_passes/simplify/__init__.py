"""Rewrites within the `terrace` dialect: folding, layouts and weight packing."""
