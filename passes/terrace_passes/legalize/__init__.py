"""From the `terrace` dialect to `linalg` on tensors, with symbols as `index` values."""
