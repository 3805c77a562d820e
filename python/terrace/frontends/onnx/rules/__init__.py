"""One rule for each ONNX op, in families. Importing a family registers its rules."""

from terrace.frontends.onnx.rules import (  # noqa: F401
    activations,
    arithmetic,
    control_flow,
    creation,
    indexing,
    movement,
    normalization,
    reductions,
    windows,
)
