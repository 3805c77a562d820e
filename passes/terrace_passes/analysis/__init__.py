"""Reading IR: kernels, their steps, and the contractions among those. Nothing here changes it."""
