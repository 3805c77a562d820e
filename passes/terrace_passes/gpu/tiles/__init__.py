"""Spelling the tile level: swizzled addresses, and an emitter for each multiply instruction."""
