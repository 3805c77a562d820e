"""From whole-tensor kernels to `scf.forall` over tiles."""
