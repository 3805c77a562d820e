"""Planting faults in the compiler, for the tools that should find them."""

from dataclasses import replace
from unittest import mock

from terrace.frontends.onnx import walker
from terrace.frontends.pytorch import registry
from terrace_passes.builders import values
from terrace_passes.builders.nest import LABEL
from terrace_passes.fuse import inlining


def onnx_rule(op, function):
    def find_rule(name, opset, original=walker.find_rule):
        rule = original(name, opset)
        return replace(rule, function=function) if name == op else rule

    return mock.patch.object(walker, "find_rule", find_rule)


def pytorch_rule(op, change):
    """`change` gets the right rule's arguments, and gives those to use in their place."""

    def apply(name, node, arguments, original=registry.apply):
        return original(name, node, change(dict(arguments)) if name == op else arguments)

    return mock.patch.object(registry, "apply", apply)


def fusion_of(producer, consumer):
    """The first op's result has the wrong sign, but only when it is computed inside the second."""

    def load(self, source, position, original=inlining._Inliner.load):
        element, inlined = original(self, source, position), self._group.inlined
        nests = [self._group.root, *inlined.values()]
        labels = {nest.op.result: LABEL.get(nest.op) for nest in nests}
        is_hit = source in inlined and labels[source] == producer and consumer in labels.values()
        return values.apply("arith.negf", [element]) if is_hit else element

    return mock.patch.object(inlining._Inliner, "load", load)
