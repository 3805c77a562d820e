"""The back end for processors with vector registers."""
