"""The GPU's form of this phase: launches, threads and shared memory."""
