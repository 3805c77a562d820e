"""Symbolic sizes: their algebra, their bounds and their text."""
