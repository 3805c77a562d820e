"""The `terrace` MLIR dialect: ops, verifiers, typed builders and symbolic dimensions."""

from terrace_dialects import ops  # noqa: F401  # They must exist before the dialect loads.
