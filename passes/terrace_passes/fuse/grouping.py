"""Choosing which loop nests to compute inside which others."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.analysis.step import epilogue_source
from terrace_passes.builders import index
from terrace_passes.builders.nest import LABEL, Nest, Read, is_nest

MAX_EVALUATIONS = 32
"""How many bodies one fused nest may hold. This bounds code size, and the depth of inlining."""

_INDEX_OPS = ("linalg.", "affine.", "scf.", "tensor.", "arith.constant", "arith.cmpi")


Admits = Callable[[Nest, Nest], bool | None]
"""A back end's word on computing the second nest inside the first, or None if it has none."""


@dataclass
class Group:
    """A nest whose result is stored, and the producers that are computed inside it."""

    root: Nest
    inlined: dict[ir.Value, Nest] = field(default_factory=dict)
    evaluations: int = 1


@dataclass(frozen=True)
class _Membership:
    group: Group
    paths: frozenset[Hashable]
    """One for each position at which the root's body evaluates this nest."""
    repeats: bool
    """Whether the root evaluates some element of this nest at more than one of its points."""


def is_free(nest: Nest) -> bool:
    """Whether it only moves elements, so that computing it again costs no more than a load."""
    return all(bindings.op_name(op).startswith(_INDEX_OPS) for op in nest.body_ops)


def _visits_once(nest: Nest, read: Read) -> bool:
    """Whether each point of the nest reads a different element."""
    loops = [index.loops_in(position) for position in read.position]
    moving = {loop for loop, extent in enumerate(nest.static_extents()) if extent != 1}
    is_linear = all(isinstance(atom, index.Loop) for i in read.position for atom in index.atoms(i))
    return is_linear and all(len(used) <= 1 for used in loops) and moving <= set().union(*loops)


def _gathers_its_rows(nest: Nest) -> bool:
    """Whether it is a transpose after which a vector's lanes come from far apart."""
    return any(nest.rank - 1 in index.loops_in(*read.moving_position[:-1]) for read in nest.reads)


def _epilogues(nests: list[Nest]) -> dict[ir.Value, ir.Value]:
    """The totals of each reduction, and of each elementwise nest that can follow one.

    A nest that can follow several follows the latest, since a residual is from an earlier one.
    """
    found: dict[ir.Value, ir.Value] = {}
    order = {nest.op.result: position for position, nest in enumerate(nests)}
    for nest in nests:
        if nest.is_reduction:
            found[nest.op.result] = nest.op.result
        elif sources := [x for x in nest.inputs if x in found and epilogue_source(nest, {x})]:
            found[nest.op.result] = max(map(found.__getitem__, sources), key=order.__getitem__)
    return found


def _widens(nest: Nest) -> bool:
    widths = [x.type.element_type.width for x in (*nest.inputs, nest.destination)]
    return widths in ([8, 16], [16, 32]) and LABEL.get(nest.op) == "cast"


def _stays_an_epilogue(
    nest: Nest, root: Nest, is_in_place: bool, epilogues: dict[ir.Value, ir.Value]
) -> bool:
    """It costs nothing while its values are in registers, unless it makes them larger to store."""
    totals = epilogues.get(nest.op.result)
    if totals is None or _widens(nest):
        return False
    if root.is_reduction or not is_in_place:
        return True
    # Where two reductions meet, one must be stored: then in 8 or 16 bits, if it becomes that.
    width = nest.destination.type.element_type.width
    is_narrowed = width < totals.type.element_type.width and (
        width == 16 or LABEL.get(nest.op) == "quantize"
    )
    return is_narrowed and epilogues.get(root.op.result, totals) != totals


def enclosing_nest(op: ir.OpView, block: ir.Block) -> ir.OpView | None:
    """The nest of `block` that `op` is, or is in the body of."""
    op = bindings.ancestor_in(block, op)
    return op if is_nest(op) else None


def choose_groups(block: ir.Block, admits: Admits) -> list[Group]:
    """Visit nests from last to first, putting each in the group of its users if they have one."""
    nests = [Nest(op) for op in block.operations if is_nest(op)]
    by_op = {nest.op: nest for nest in nests}
    epilogues = _epilogues(nests)
    members: dict[ir.OpView | None, _Membership] = {}
    groups = []
    for nest in reversed(nests):
        users = {enclosing_nest(user, block) for user in bindings.users(nest.op.result)}
        joined = None
        if None not in users and len({id(members[user].group) for user in users}) == 1:
            consumers = [(by_op[user], members[user]) for user in users]
            joined = _join(nest, consumers, epilogues, admits)
        if joined:
            joined.group.inlined[nest.op.result] = nest
            joined.group.evaluations += len(joined.paths)
        else:
            groups.append(Group(nest))
        members[nest.op] = joined or _Membership(groups[-1], frozenset([()]), repeats=False)
    return groups


def _join(
    nest: Nest,
    consumers: list[tuple[Nest, _Membership]],
    epilogues: dict[ir.Value, ir.Value],
    admits: Admits,
) -> _Membership | None:
    result, group = nest.op.result, consumers[0][1].group
    if nest.is_reduction or any(c.destination == result for c, _ in consumers):
        return None
    if (is_admitted := admits(group.root, nest)) is False:
        return None
    paths: set[Hashable] = set()
    repeats = False
    for consumer, member in consumers:
        reads = [read for read in consumer.reads if read.source == result]
        loads = [load for load in consumer.loads if load.operands[0] == result]
        steps = [None if consumer.reads_in_place(r) else r.position for r in reads] + loads
        paths |= {path if step is None else (path, step) for path in member.paths for step in steps}
        repeats |= member.repeats or not all(_visits_once(consumer, read) for read in reads)
        repeats |= bool(loads) and not is_free(consumer)
    is_cheap = is_admitted or (is_free(nest) and not _gathers_its_rows(nest))
    if group.evaluations + len(paths) > MAX_EVALUATIONS or (repeats and not is_cheap):
        return None
    if _stays_an_epilogue(nest, group.root, paths == {()}, epilogues):
        return None
    return _Membership(group, frozenset(paths), repeats)
