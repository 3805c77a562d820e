"""Opening and running a compiled model. Nothing here needs more than NumPy."""
