"""From one function of `linalg` ops to a host function that calls kernels."""
