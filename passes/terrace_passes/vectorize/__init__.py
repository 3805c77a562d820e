"""From tiles of `linalg` to `affine` loops over register tiles."""
