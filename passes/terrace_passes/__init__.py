"""The passes that lower the `terrace` dialect to LLVM. `pipeline` lists them in order."""
