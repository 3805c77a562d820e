"""The awkward parts of MLIR's Python bindings, kept here so that an upgrade touches little else."""

import ctypes
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, ParamSpec, TypeVar

from torch_mlir import ir
from torch_mlir._mlir_libs import _mlirDialectsLLVM
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.passmanager import PassManager

from terrace_dialects import limits

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
View = TypeVar("View", bound=ir.OpView)
DYNAMIC: int = ir.ShapedType.get_dynamic_size()


# Each time they wrap an op, the bindings try to import a module named after its dialect, and they
# do not remember a failure. That search took half of the time of every pass.
sys.modules.setdefault("torch_mlir.dialects.terrace", types.ModuleType("terrace"))


_REMEMBERED: list[Any] = []


def remembered(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A cache for a function of types or attributes, which keep their context alive."""
    _REMEMBERED.append(cache(function))
    return _REMEMBERED[-1]


def forget() -> None:
    for function in _REMEMBERED:
        function.cache_clear()


def new_context() -> ir.Context:
    context = ir.Context()
    # Our verifiers are Python functions, which must not run on MLIR's own threads.
    context.enable_multithreading(False)
    torch_dialect.register_dialect(context)
    return context


def to_attribute(value: Any) -> ir.Attribute:
    """Encode nested lists and dicts of booleans, integers and strings."""
    if isinstance(value, ir.Attribute):
        return value
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, int | Integral):
        return _integer(int(value), ir.Context.current)
    if isinstance(value, Mapping):
        return ir.DictAttr.get({key: to_attribute(item) for key, item in value.items()})
    return ir.ArrayAttr.get(list(map(to_attribute, value)))


@remembered
def _integer(value: int, context: ir.Context) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), limits.int64(value))


_SCALARS = frozenset([ir.BoolAttr, ir.IntegerAttr, ir.StringAttr, ir.FloatAttr])


def from_attribute(attribute: ir.Attribute) -> Any:
    """Undo `to_attribute`. Any other kind of attribute comes back as it is."""
    kind = type(attribute)
    if kind in _SCALARS:
        return attribute.value
    if kind is ir.ArrayAttr:
        return list(map(from_attribute, attribute))
    if kind is ir.DictAttr:
        return {entry.name: from_attribute(entry.attr) for entry in attribute}
    return attribute


def get_attribute(op: ir.OpView, name: str, default: Any = None) -> Any:
    attributes = op.attributes
    return from_attribute(attributes[name]) if name in attributes else default


def set_attribute(op: ir.OpView, name: str, value: Any) -> None:
    op.attributes[name] = to_attribute(value)


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    results: Sequence[ir.Type] = (),
    regions: int = 0,
    **attributes: Any,
) -> ir.OpView:
    """Build any op by name, at the current insertion point."""
    for key, value in attributes.items():
        attributes[key] = to_attribute(value)
    return ir.Operation.create(
        name, list(results), list(operands), attributes, None, regions
    ).opview


@contextmanager
def draft_block(arguments: Sequence[ir.Type] = ()) -> Iterator[ir.Block]:
    """A block for an op whose types are not known yet. It is erased unless moved into a region."""
    holder = create("scf.execute_region", regions=1)
    try:
        yield holder.regions[0].blocks.append(*arguments)
    finally:
        holder.erase()


def op_name(op: ir.OpView) -> str:
    """The op's full name. `op.name` will not do: on a function it is the symbol's name."""
    return op.operation.name


def producer(value: ir.Value) -> ir.OpView | None:
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner


def producer_name(value: ir.Value) -> str | None:
    op = producer(value)
    return None if op is None else op_name(op)


def users(value: ir.Value) -> list[ir.OpView]:
    return [use.owner for use in value.uses]


def ancestor_in(block: ir.Block, op: ir.OpView) -> ir.OpView:
    """The op of `block` that `op` is, or is nested in."""
    while op.operation.block != block:
        op = op.operation.parent.opview
    return op


def is_unused(op: ir.OpView) -> bool:
    return all(next(iter(result.uses), None) is None for result in op.results)


def body_of(op: ir.OpView, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def terminator(block: ir.Block) -> ir.OpView:
    return ir.InsertionPoint.at_block_terminator(block).ref_operation.opview


def blocks_in(op: ir.OpView) -> Iterator[ir.Block]:
    for region in op.regions:
        yield from region.blocks


def walk(op: ir.OpView) -> list[ir.OpView]:
    """Every op nested in `op`, in program order, as a list that is safe to rewrite from."""
    found: list[ir.OpView] = []
    for region in op.regions:
        for block in region.blocks:
            for nested in block.operations:
                found.append(nested)
                if nested.regions:
                    found += walk(nested)
    return found


def ops_of(kind: type[View], root: ir.Operation) -> list[View]:
    """Those of one class, inner ones first. The others are never seen from Python."""
    return ir.get_ops_of_type(root, kind)


def first_of_each_kind(op: ir.Operation) -> dict[str, ir.Operation]:
    """Of the ops nested in `op`, by name. This is far quicker than `walk`."""
    found: dict[str, ir.Operation] = {}
    advance = ir.WalkResult.ADVANCE

    def visit(nested: ir.Operation) -> ir.WalkResult:
        found.setdefault(nested.name, nested)
        return advance

    op.walk(visit, ir.WalkOrder.PRE_ORDER)
    del found[op.name]
    return found


def captured_values(ops: Sequence[ir.OpView]) -> list[ir.Value]:
    """The values that `ops` and their regions use but do not define, in order of first use."""
    defined: set[ir.Value] = set()
    captured: dict[ir.Value, None] = {}
    for outer in ops:
        for op in [outer, *walk(outer)]:
            captured.update((value, None) for value in op.operands if value not in defined)
            defined.update(op.results)
            for block in blocks_in(op):
                defined.update(block.arguments)
    return list(captured)


def substitute(op: ir.OpView, values: Mapping[ir.Value, ir.Value]) -> None:
    """Make `op` and its regions use `values[v]` wherever they use `v`."""
    for nested in [op, *walk(op)]:
        operands = nested.operands
        for position, operand in enumerate(operands):
            if operand in values:
                operands[position] = values[operand]


def clone(op: ir.OpView, values: dict[ir.Value, ir.Value]) -> ir.OpView:
    """Copy `op` to the insertion point, reading operands through `values` and adding results."""
    copy = op.operation.clone()
    substitute(copy, values)
    values.update(zip(op.results, copy.results, strict=True))
    return copy


def run_upstream(pipeline: str, root: ir.Module | ir.OpView) -> None:
    """Run a textual pipeline of upstream passes. The caller verifies the result."""
    _manager(f"{root.operation.name}({pipeline})", root.context).run(root.operation)


@remembered  # Passes gather their patterns when they first run.
def _manager(pipeline: str, context: ir.Context) -> PassManager:
    manager = PassManager.parse(pipeline)
    manager.enable_verifier(False)
    return manager


def llvm_text_of(root: ir.Operation) -> str:
    """Through the C API, since `translate_module_to_llvmir` never frees the text that it copies."""
    library, pointer = ctypes.PyDLL(_mlirDialectsLLVM.__file__), ctypes.c_void_p
    capsule = ctypes.py_object(root._CAPIPtr)
    name = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    content = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)
    handle = content(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name(capsule))
    translate = ctypes.PYFUNCTYPE(pointer, pointer)
    text = translate(("mlirTranslateModuleToLLVMIRToString", library))(handle)
    try:
        return ctypes.string_at(text).decode()
    finally:
        library.LLVMDisposeMessage(pointer(text))
