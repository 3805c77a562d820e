"""One compile of a functional ATen graph, called with the graph's own arguments."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._prims_common import is_contiguous_or_false

import terrace
from terrace.driver import placement
from terrace.dynamo.views import Layout, inverse_of, order_of
from terrace.errors import UnsupportedError
from terrace.frontends.pytorch.converter import nodes_needed_for
from terrace.frontends.pytorch.sizes import expression_of
from terrace.loading.model import run_in_torch
from terrace.loading.state import SEED

aten = torch.ops.aten

_SCALAR_TYPES = {
    (torch.SymBool, bool): torch.bool,
    (torch.SymInt, int): torch.int64,
    (torch.SymFloat, float): torch.float64,
}
_READ_STRIDES = "aten.as_strided", "aten.sym_stride", "aten.sym_storage_offset"


def _carrier(number: int, device: torch.device) -> torch.Tensor:
    """An integer enters as the size of an empty tensor, since sizes are what can be symbolic."""
    return torch.empty((abs(number), 0), dtype=torch.uint8, device=device)


def _transposition(traced: torch.Tensor) -> list[int] | None:
    """The order in which a GPU's tensor, such as a channels-last one, passes without a copy."""
    order = order_of(traced)
    is_plain = not traced.is_cuda or is_contiguous_or_false(traced) or order == sorted(order)
    return None if is_plain else order


def _check_strides_are_plain(readers: Sequence[Any], inputs: Sequence[Any]) -> None:
    """A library sees contiguous copies, in which an op that reads strides would find others."""
    tensors = (x for x in inputs if isinstance(x, torch.Tensor))
    if readers and not all(x.is_contiguous() and x.storage_offset() == 0 for x in tensors):
        raise UnsupportedError(
            f"{readers[0]} depends on where an input's elements lie in memory; pass inputs that "
            "are contiguous and have memory of their own"
        )


class _Builder:
    """A module that `terrace.compile` takes: tensors in, and tensors out."""

    def __init__(self, source: fx.GraphModule) -> None:
        self.source, self.graph = source, fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.shapes: dict[str, list[int | str]] = {}
        self.copies: dict[fx.Node, Any] = {}
        self._sizes: dict[Any, tuple[fx.Node, int]] = {}

    def add_constant(self, node: fx.Node, value: Any) -> None:
        self.attributes[node.name] = value
        self.copies[node] = self.graph.get_attr(node.name)

    def add_weight(self, node: fx.Node, value: torch.Tensor) -> None:
        """The value is on the CPU. Moving it in the graph takes none of the GPU's memory."""
        self.add_constant(node, value)
        if (traced := node.meta["val"]).is_cuda:
            self._apply(node, aten._to_copy.default, device=traced.device)

    def _apply(self, node: fx.Node, op: Any, *args: Any, **kwargs: Any) -> None:
        self.copies[node] = self.graph.call_function(op, (self.copies[node], *args), kwargs)

    def add_input(
        self, node: fx.Node, shape: Sequence[Any], order: Sequence[int] | None = None
    ) -> None:
        self.copies[node] = self.graph.placeholder(node.name)
        sizes = [expression_of(shape[axis]) for axis in order or range(len(shape))]
        self.shapes[node.name] = [int(n) if n.is_Integer else str(n) for n in sizes]
        for axis, size in enumerate(sizes):
            self._sizes.setdefault(size, (self.copies[node], axis))
        if order:
            self._apply(node, aten.permute.default, inverse_of(order))

    def has_size(self, size: Any) -> bool:
        return expression_of(size).is_Integer or expression_of(size) in self._sizes

    def read_size(self, node: fx.Node, is_negated: bool) -> None:
        size = expression_of(node.meta["val"])
        if size.is_Integer:
            self.copies[node] = int(size)
            return
        copy = self.graph.call_function(aten.sym_size.int, self._sizes[size])
        self.copies[node] = self.graph.call_function(operator.neg, (copy,)) if is_negated else copy

    def add_op(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            self.add_constant(node, operator.attrgetter(node.target)(self.source))
            return
        copy = self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)
        copy.meta = {"stack_trace": node.meta.get("stack_trace")}
        # Inputs become contiguous, and then a view that was possible may need a copy.
        if node.target in (aten.view.default, aten._unsafe_view.default):
            copy.target = aten.reshape.default
        # AOTAutograd adds this where it turns a float that varies into a tensor.
        if node.target is torch.ops.prims.convert_element_type.default:
            copy.target = aten.to.dtype

    def result(self, node: fx.Node, layout: Layout | None) -> fx.Node:
        copy = self.copies[node]
        if layout is not None:
            return self.graph.call_function(aten.permute.default, (copy, layout.order))
        dtype = next(t for kinds, t in _SCALAR_TYPES.items() if isinstance(node.meta["val"], kinds))
        return self.graph.call_function(aten.scalar_tensor.default, (copy,), {"dtype": dtype})


class Library:
    """It serves every size that the graph does, and integers of the same signs as in `example`."""

    def __init__(
        self,
        source: fx.GraphModule,
        results: Sequence[fx.Node],
        example: Sequence[Any],
        constants: Mapping[int, torch.Tensor],
        settings: Mapping[str, Any],
        gpu: int | None,
    ) -> None:
        self._device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
        placeholders = source.graph.find_nodes(op="placeholder")
        traced = [node.meta.get("val") for node in placeholders]
        needed = nodes_needed_for(source.graph, (node.name for node in results))
        operations = [n for n in source.graph.nodes if n in needed and n.op != "placeholder"]
        self._stride_readers = [
            n.target for n in operations if str(n.target).startswith(_READ_STRIDES)
        ]
        used = [at for at, node in enumerate(placeholders) if node in needed]
        numbers = [at for at in used if not isinstance(example[at], torch.Tensor)]

        builder = _Builder(source)
        self._fed = [at for at in used if at not in numbers and at not in constants]
        self._orders = {at: order for at in self._fed if (order := _transposition(traced[at]))}
        for at in self._fed:
            builder.add_input(placeholders[at], traced[at].shape, self._orders.get(at))
        for at in numbers:
            if not isinstance(example[at], int):
                raise UnsupportedError(f"a {type(example[at]).__name__} cannot be a graph's input")
            if not builder.has_size(traced[at]):
                builder.add_input(placeholders[at], (traced[at], 0))
                self._fed.append(at)
        for at in used:
            if at in numbers:
                builder.read_size(placeholders[at], is_negated=example[at] < 0)
            elif at in constants:
                builder.add_weight(placeholders[at], constants[at])
        for node in operations:
            builder.add_op(node)
        values = (node.meta["val"] for node in results)
        self._layouts = [Layout(x, traced) if isinstance(x, torch.Tensor) else None for x in values]
        builder.graph.output(tuple(map(builder.result, results, self._layouts)))

        module = fx.GraphModule(builder.attributes, builder.graph)
        if gpu is not None:
            # `terrace.compile` loads a model on the GPU that its module is on.
            module.register_buffer("_place", torch.empty(0, device=self._device))
            settings = {"target": placement.target_of(gpu), **settings}
        inputs = self._inputs(example)
        self._model = terrace.compile(module, inputs, shapes=builder.shapes, **settings)
        self._draws = SEED in list(self._model.state)

    def _inputs(self, arguments: Sequence[Any]) -> list[Any]:
        _check_strides_are_plain(self._stride_readers, arguments)
        return [self._input(arguments[at], self._orders.get(at)) for at in self._fed]

    def _input(self, argument: Any, order: Sequence[int] | None) -> torch.Tensor:
        if not isinstance(argument, torch.Tensor):
            return _carrier(argument, self._device)
        return argument.permute(order) if order else argument

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        inputs = self._inputs(arguments)
        if self._draws:
            # Another thread's call may take this seed, but then leaves its successor for this one.
            seed = torch.randint(2**63 - 1, (), device="cpu")
            self._model.state[SEED] = seed.numpy().astype("uint64")
        tensors = run_in_torch(self._model, inputs)
        return [
            x.item() if layout is None else layout.restore(x, arguments)
            for x, layout in zip(tensors, self._layouts, strict=True)
        ]
