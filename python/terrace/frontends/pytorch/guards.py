"""What `torch.export` assumed about sizes while tracing, as checks that run with the model."""

from pathlib import Path
from traceback import FrameSummary
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from terrace.frontends.assembly import require_range
from terrace.frontends.pytorch.sizes import Sizes, expression_of
from terrace_dialects import ops
from terrace_dialects.shapes import dim_text, dims
from terrace_dialects.shapes.dims import Dim


def require_guard(condition: Dim, assumption: str) -> None:
    symbols = sorted(dims.symbols_in(condition), key=str)
    shown = ", ".join(f"{ops.literal_text(repr(dim_text.display(s)))} is {{}}" for s in symbols)
    assumed = f"tracing the model assumed that {ops.literal_text(assumption)}"
    ops.require(condition, f"{shown}, but {assumed}" if shown else assumed, *symbols)


def _place_of(guard: Any) -> str:
    frame = guard.sloc.framework_loc
    ours = "<", str(Path(__file__).parent)
    is_known = isinstance(frame, FrameSummary) and not frame.filename.startswith(ours)
    return f" ({Path(frame.filename).name}:{frame.lineno})" if is_known else ""


def _shape_environment(
    program: ExportedProgram,
) -> "torch.fx.experimental.symbolic_shapes.ShapeEnv | None":
    for node in program.graph.find_nodes(op="placeholder"):
        for size in getattr(node.meta.get("val"), "shape", ()):
            if isinstance(size, torch.SymInt):
                return size.node.shape_env
    return None


def require_assumptions(program: ExportedProgram, sizes: Sizes) -> None:
    """Those about the inputs' sizes. Any about sizes from data are assertions in the graph."""
    # Guards come first, since they can name the line that made a range what it is.
    if (environment := _shape_environment(program)) is not None:
        for guard in environment.guards:
            expression = environment.replace(guard.expr)
            if sizes.knows(expression):
                require_guard(sizes(expression), sizes.spell(expression) + _place_of(guard))
    for expression, limits in program.range_constraints.items():
        if isinstance(expression, sympy.Basic) and sizes.knows(expression):
            low, high = (int(n) if n.is_Integer else None for n in (limits.lower, limits.upper))
            # PyTorch records "at least 2" for any size, and means by it that 0 and 1 work as well.
            low = None if low == 2 and not sizes.is_oblivious else low
            require_range(sizes(expression), low, high)


def require_size(theirs: object, ours: Dim, sizes: Sizes) -> None:
    """Tracing may have tied a size to others, or to a number."""
    traced = sizes(expression_of(theirs))
    if traced != ours:
        require_guard(dims.equal(ours, traced), f"{ours} == {traced}")
