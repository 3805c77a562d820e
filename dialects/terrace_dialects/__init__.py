"""The `terrace` MLIR dialect: ops, verifiers, typed builders and symbolic dimensions."""
