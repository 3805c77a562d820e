"""A module as its host and its kernels, each of which can go through the last phases alone."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import program
from terrace_passes.analysis import host
from terrace_passes.framework import PHASE
from terrace_passes.target import TARGET
from terrace_passes.vectorize.distribute_tasks import launch_calls


@dataclass(frozen=True)
class Part:
    module: ir.Module
    digest: str
    """Of all that the module says, which is all that its code can depend on."""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _module_like(other: ir.Module, attributes: Iterable[str]) -> ir.Module:
    module = ir.Module.create()
    for name in attributes:
        module.operation.attributes[name] = other.operation.attributes[name]
    return module


def _take_out(kernel: func.FuncOp, whole: ir.Module) -> Part:
    """It leaves a declaration. The two are linked by a symbol that no other kernel can have."""
    own = _module_like(whole, (TARGET.name, PHASE.name))
    name = kernel.sym_name.value
    label = name.rpartition("_")[0]
    digest = _digest(f"{label} {TARGET.get(own)} {host.nameless_text(kernel)}")
    with ir.InsertionPoint(kernel):
        arguments = [*kernel.type.inputs, ir.IndexType.get()]
        declaration = func.FuncOp(name, (arguments, []), visibility="private")
    for function in (kernel, declaration):
        host.SYMBOL.set(function, f"{label}.{digest[:32]}")
    own.body.append(kernel)
    return Part(own, digest)


def separate(module: ir.Module) -> list[Part]:
    """The host comes first. `module` has been through `bufferize`, and is left as it is."""
    rest = _module_like(module, module.operation.attributes)
    with ir.InsertionPoint(rest.body):
        for op in module.body.operations:
            op.operation.clone()
    launch_calls(rest)
    kernels = [_take_out(kernel, rest) for kernel in host.kernels(rest)]
    return [Part(rest, _digest(program.to_text(rest))), *{x.digest: x for x in kernels}.values()]
