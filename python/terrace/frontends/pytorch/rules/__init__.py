"""One rule for each ATen op, in families. Importing a family registers its rules."""

from terrace.frontends.pytorch.rules import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    indexing,
    movement,
    normalization,
    reductions,
    windows,
)
