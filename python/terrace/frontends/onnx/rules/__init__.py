"""One rule for each ONNX op, in families. Importing a family registers its rules."""

from terrace.frontends.onnx.rules import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control_flow,
    creation,
    indexing,
    linear_algebra,
    movement,
    normalization,
    ordering,
    packed_blocks,
    quantization,
    random,
    recurrent,
    reductions,
    regions,
    resampling,
    sequences,
    signal,
    windows,
)
