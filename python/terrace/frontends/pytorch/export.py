"""From a module to an `ExportedProgram` that holds only ops which have rules, where it can."""

import inspect
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.utils import _pytree as pytree

from terrace.errors import InputError, InvalidModelError, UnsupportedError
from terrace.frontends.pytorch import assignments, calling, cuda_ops, devices, quantized, records
from terrace.frontends.pytorch.abridging import by_layers
from terrace.frontends.pytorch.aliasing import observes_view_or_copy
from terrace.frontends.pytorch.custom_ops import Decomposing, decomposition_table
from terrace.frontends.pytorch.decompositions import DECOMPOSITIONS
from terrace.frontends.pytorch.registry import RULES
from terrace.frontends.pytorch.replayed_views import restore_places
from terrace.frontends.pytorch.respellings import respelling
from terrace.frontends.pytorch.torch_dialect import is_size, op_of
from terrace.frontends.pytorch.tracing import quietly, tracing
from terrace.frontends.request import Request
from terrace_dialects.shapes import dims

# PyTorch 2.11 would drop the checks of `torch.linalg` as dead code. 2.14 registers this itself.
_register_effectful_op("aten::_linalg_check_errors", _EffectType.ORDERED)


def read_program(path: Path) -> ExportedProgram:
    import torchvision  # noqa: F401  # Its ops must be registered before a file can name them.

    try:
        with quietly(), path.open("rb") as file:
            return torch.export.load(file)
    except MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InvalidModelError(f"PyTorch cannot load the program in {path}: {reason}") from error


def _check_layers(module: torch.nn.Module) -> None:
    layers = torch.nn.modules
    for name, layer in module.named_modules():
        described = f"{name or 'the module'!r} ({type(layer).__name__})"
        quantized.check_layer(layer, described)
        drops = isinstance(layer, layers.dropout._DropoutNd) and layer.p > 0
        if layer.training and (drops or getattr(layer, "track_running_stats", False)):
            raise UnsupportedError(
                f"{described} is in training mode; call .eval() on the model before compiling it"
            )


def _check_dense(value: Any, described: str) -> None:
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        layout = str(value.layout).removeprefix("torch.")
        raise UnsupportedError(f"{described} is a {layout} tensor; only dense ones are supported")


def _resized(
    example: torch.Tensor, shape: dims.Shape, symbols: dict[dims.Dim, int]
) -> torch.Tensor:
    """An example that has the fixed sizes in `shape`, and one size for each of its symbols."""
    sizes = [
        dim if isinstance(dim, int) else symbols.setdefault(dim, size)
        for dim, size in zip(shape, example.shape, strict=True)
    ]
    return example if sizes == list(example.shape) else example.new_zeros(sizes)


def _equating_sizes(
    module: torch.nn.Module, shapes: list[dims.Shape]
) -> AbstractContextManager[Any]:
    """Export gives each free size a symbol of its own, which would tell a decoder's layers apart.

    `shapes` has one for each leaf of the arguments.
    """
    places = defaultdict[dims.Dim, list[tuple[int, int]]](list)
    for leaf, shape in enumerate(shapes):
        for axis in (axis for axis, dim in enumerate(shape) if isinstance(dim, dims.Expr)):
            places[shape[axis]].append((leaf, axis))
    pairs = [(first, other) for first, *others in places.values() for other in others]

    def equate(_: Any, args: Any, kwargs: Any) -> None:
        leaves = pytree.tree_leaves((args, kwargs))
        hook.remove()  # A module may call itself.
        for pair in pairs:
            first, other = (leaves[leaf].shape[axis] for leaf, axis in pair)
            torch._check(first == other)

    if not pairs or type(module).__call__ is not torch.nn.Module.__call__:  # It may reorder them.
        return nullcontext()
    return (hook := module.register_forward_pre_hook(equate, prepend=True, with_kwargs=True))


@contextmanager
def _naming_the_op() -> Iterator[None]:
    """PyTorch's errors seldom say which op was being traced, but its dispatchers' frames do."""
    try:
        yield
    except UnsupportedError as error:
        for frame, _ in traceback.walk_tb(getattr(error.__cause__, "__traceback__", None)):
            if frame.f_code.co_name in ("__torch_function__", "__torch_dispatch__"):
                op = frame.f_locals.get("func")
                name = op if isinstance(op, torch._ops.OpOverload) else getattr(op, "__name__", op)
                error.args = (f"{error}\nThe op that it could not trace is {name}.",)
                break
        raise


def export(module: torch.nn.Module, request: Request) -> ExportedProgram:
    if request.example_inputs is None and not request.example_kwargs:
        raise InputError("a module must be traced, so it needs example_inputs, such as (x,)")
    _check_layers(module)
    args, kwargs = request.example_inputs or (), request.example_kwargs
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"the example inputs do not fit the module's forward: {error}") from None

    leaves, layout = pytree.tree_flatten((args, kwargs))
    names = calling.leaf_names(calling.parameter_names(module, len(args)), args, kwargs)
    for name, leaf in zip(names, leaves, strict=True):
        _check_dense(leaf, f"the input {name!r}")
    examples = dict(zip(names, devices.own_tensors(leaves, module), strict=True))
    request.check_input_names([n for n, x in examples.items() if isinstance(x, torch.Tensor)])
    dynamic, symbols = torch.export.ShapesCollection(), dict[dims.Dim, int]()
    for name in request.shapes:
        shape = request.shape_of(name, tuple(examples[name].shape), may_free=True)
        examples[name] = _resized(examples[name], shape, symbols)
        free = [axis for axis, dim in enumerate(shape) if isinstance(dim, dims.Expr)]
        dynamic[examples[name]] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
    args, kwargs = pytree.tree_unflatten(list(examples.values()), layout)
    free_sizes = dynamic if request.shapes else None
    decomposing = Decomposing(decomposition_table(request.decompositions))

    def trace(guard_aliasing: bool) -> ExportedProgram:
        with (
            tracing(guard_aliasing, module),
            respelling(),
            _equating_sizes(module, [request.shapes.get(name, ()) for name in examples]),
            assignments.keeping_assignments(module),
            records.returning_records(module),
            decomposing if request.decompositions else nullcontext(),
        ):
            return torch.export.export(module, args, kwargs, dynamic_shapes=free_sizes)

    with _naming_the_op(), assignments.watching_attributes(module):
        program = trace(guard_aliasing=False)
        if free_sizes is not None and observes_view_or_copy(program.graph):
            program = trace(guard_aliasing=True)
    assignments.merge_aliases(program)
    return program


def _drop_assertions_on_offsets(graph: torch.fx.Graph) -> None:
    """A slice that starts where the data says has a symbol for its place in PyTorch's memory."""
    unread = set[torch.fx.Node]()
    for node in reversed(graph.nodes):
        is_assertion = node.target is torch.ops.aten._assert_scalar.default
        if is_assertion or (is_size(node) and unread.issuperset(node.users)):
            unread.add(node)
    dropped = list[torch.fx.Node]()
    for node in filter(unread.__contains__, graph.nodes):
        is_offset = node.target is torch.ops.aten.sym_storage_offset.default
        if is_offset or any(source in dropped for source in node.all_input_nodes):
            dropped.append(node)
    for node in reversed(dropped):
        graph.erase_node(node)


def decompose(program: ExportedProgram, request: Request) -> ExportedProgram:
    """This also removes mutation, so it is needed even when every op has a rule."""
    for node in program.graph.nodes:
        _check_dense(node.meta.get("val"), f"the result of {op_of(node)}")
    return by_layers(program, partial(_decompose, request=request))


def _decompose(program: ExportedProgram, request: Request) -> ExportedProgram:
    defaults: Mapping[Any, Any] = torch.export.default_decompositions().materialize()
    table = {op: function for op, function in defaults.items() if str(op) not in RULES}
    table |= DECOMPOSITIONS
    table |= cuda_ops.DECOMPOSITIONS | quantized.decompositions(program.graph)
    guard_aliasing = observes_view_or_copy(program.graph)
    with _naming_the_op(), tracing(guard_aliasing), respelling(), quantized.substituting(program):
        pure = program.run_decompositions(table | decomposition_table(request.decompositions))
    restore_places(program.graph, pure.graph)
    _drop_assertions_on_offsets(pure.graph)
    # The checks of `torch.linalg` are ordered by tokens, but the graph's own order does as well.
    return _remove_effect_tokens(pure) if pure.graph_signature.input_tokens else pure
