"""One rule for each ATen op, in families. Importing a family registers its rules."""

from terrace.frontends.pytorch.rules import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    creation,
    cuda_attention,
    experts,
    indexing,
    movement,
    normalization,
    ordering,
    quantization,
    random,
    reductions,
    resampling,
    special,
    subscripts,
    vision,
    windows,
)
