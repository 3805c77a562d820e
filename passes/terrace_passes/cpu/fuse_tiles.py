import math
from functools import partial

from torch_mlir import ir

from terrace_dialects import bindings, locations
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.contraction import panel_of
from terrace_passes.analysis.step import Step
from terrace_passes.cpu import chain_costs
from terrace_passes.cpu.steps import kind_of
from terrace_passes.cpu.steps.contractions import PanelProduct
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.decisions import Decider, plausible
from terrace_passes.framework import module_pass
from terrace_passes.fuse.chaining import Kernel, mark_chains

LEAST_POINTS = 2**13
"""A smaller step is not worth the search, nor losing the chance to share its code."""


def _needs_every_thread(step: Step, target: CpuTarget) -> bool:
    """A chain's tasks share out rows, so for one row, one thread would read all the weights."""
    kind = kind_of(step, target)
    return isinstance(kind, PanelProduct) and kind.may_have_one_row


def _may_be_quadratic(chain: Chain) -> bool:
    """Estimates are for typical sizes, at which a norm over time may fit in a single tile."""
    last = chain.steps[-1].first
    sizes = last.static_extents()[: last.rank - 1]
    return any(chain.repeats_long_sums(at) for at, n in enumerate(sizes) if n == bindings.DYNAMIC)


def _joins(
    step: Step, kernel: Kernel, target: CpuTarget, known: dict[str, float], decide: Decider
) -> bool:
    if attending := Attending.of(kernel.steps[-1].first):
        return attending.scores.source == step.last.op.result
    if Attending.of(step.first) or any(
        _needs_every_thread(x, target) for x in (step, *kernel.steps)
    ):
        return False
    if math.prod(step.typical_extents) < LEAST_POINTS:
        return False
    panels = filter(None, (panel_of(user.first) for user in kernel.steps))
    if any(panel.source == step.last.op.result for panel in panels):
        return False
    apart = kernel.cycles or chain_costs.lone_cycles(kernel.steps[-1], target)
    apart += chain_costs.lone_cycles(step, target) + chain_costs.storing_cycles(step, target)
    chain = Chain([step, *kernel.steps])
    if _may_be_quadratic(chain):
        return False
    key = f"{chain.signature} {[len(s.last.body_ops) for s in chain.steps]}"
    if key not in known:  # A network repeats its layers, and the search takes time.
        known[key] = chain_costs.best_tile(chain, target)[1]
    location = locations.merge(x.first.op.location for x in chain.steps)
    if not decide(f"Fusing {key}", plausible({0: apart, 1: known[key]}), location):
        return False
    kernel.cycles = known[key]
    return True


@module_pass
def fuse_tiles(module: ir.Module) -> None:
    """Mark the results that are cheaper to compute tile by tile, in the kernel that uses them.

    They then stay in cache. That fuses softmax, norms and attention however they were written,
    Winograd's three steps, and a convolution with the next, at the price of any overlap of windows.
    """
    target, decide = CpuTarget.of(module), Decider(module)
    mark_chains(module, partial(_joins, target=target, known={}, decide=decide))
