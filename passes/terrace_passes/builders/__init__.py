"""Building IR: indices, scalars, loops and nests. Every phase and both back ends use these."""
