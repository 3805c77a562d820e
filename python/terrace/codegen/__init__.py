"""From the LLVM dialect to a model folder: a shared library, its weights and a manifest."""
