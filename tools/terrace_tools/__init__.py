"""The `terrace` and `terrace-opt` commands."""
